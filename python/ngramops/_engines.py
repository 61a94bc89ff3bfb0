"""What the plug-ins for serving engines share."""

from importlib import metadata


def require_version(engine: str, supported: str) -> None:
    """A plug-in builds on an engine's inner classes, which change from release to release."""
    installed = metadata.version(engine)
    if not f"{installed}.".startswith(f"{supported}."):
        raise RuntimeError(
            f"ngramops supports {engine} {supported}.x, and {installed} is installed; install that "
            "release, or switch the plug-in off"
        )
