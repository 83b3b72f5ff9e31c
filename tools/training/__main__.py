"""Runs `python run.py train`, which trains the sandbox model from scratch or draws the sample photos."""

import argparse
from pathlib import Path

from ...core.comfy.start import start
from . import autoencoder, washer_set, washers

parser = argparse.ArgumentParser(prog="run.py train", description="Train the sandbox model. Run it again to resume.")
parser.add_argument("--out", type=Path, default=Path("output/sandbox"), help="where to write (%(default)s)")
parser.add_argument("--steps", type=int, default=26_250, help="UNet steps (%(default)s)")
parser.add_argument("--vae-steps", type=int, default=3000, help="autoencoder steps (%(default)s)")
parser.add_argument("--samples", action="store_true", help="draw the sample photos instead")
options = parser.parse_args()

options.out.mkdir(parents=True, exist_ok=True)
if options.samples:
    washers.save(options.out)
    washer_set.save(options.out / "washers")
else:
    start()
    from . import denoiser

    if not (options.out / "vae.safetensors").exists():
        autoencoder.train(options.out, options.vae_steps)
    denoiser.train(options.out, options.steps)
