"""Stand-ins for the packages that an engine imports, and that its sampler never uses."""

import importlib.machinery
import importlib.util
import sys
from unittest.mock import MagicMock


class StandIns:
    def __init__(self, names):
        self.names = {name for name in names if importlib.util.find_spec(name) is None}

    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] in self.names:
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return MagicMock(__path__=[], __spec__=spec, __name__=spec.name)

    def exec_module(self, module):
        pass


def stand_in_for(*names):
    import transformers

    assert transformers.AutoProcessor  # It must learn first which packages are really there.
    sys.meta_path.append(StandIns(names))
