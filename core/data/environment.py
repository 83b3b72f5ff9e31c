"""The environment variables that Flawsmith reads. It reads no others, and changes none."""

from pydantic_settings import BaseSettings, SettingsConfigDict


class Environment(BaseSettings):
    """Each field has the variable's value at the time that the object is made."""

    model_config = SettingsConfigDict(case_sensitive=False, extra="ignore")

    comfyui_path: str = ""
    flawsmith_cache: str = ""
    xdg_cache_home: str = ""
