"""Models, policies and solutions in files."""

from valuefn.formats.files import load, load_policy, save

__all__ = ["load", "load_policy", "save"]
