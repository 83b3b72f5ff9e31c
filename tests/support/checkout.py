"""The working tree as others get it."""

import subprocess

from comfy_server import ROOT


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout


def clone(folder):
    """A repository of its own, with today's files in one commit."""
    folder.mkdir(parents=True)
    git(folder, "init")
    git(ROOT, f"--git-dir={folder / '.git'}", f"--work-tree={ROOT}", "add", "--all")
    git(folder, "commit", "--no-verify", "--message", "All")
    git(folder, "checkout", ".")
    return folder


def published(folder):
    """Less what `.comfyignore` keeps out of the Comfy Registry's archive."""
    clone(folder)
    git(folder, "rm", *git(folder, "ls-files", "--cached", "--ignored", "--exclude-from=.comfyignore").splitlines())
    return folder
