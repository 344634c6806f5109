"""The ``.npz`` files of `save`. docs/files.md describes them, and is a promise."""
