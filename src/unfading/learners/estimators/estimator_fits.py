"""A scikit-learn fit as bytes, by skops. Loading it runs no code that the user did not name."""

import sys
from typing import Any

# What scikit-learn's own fits hold beside classes of its own.
HARMLESS = {
    "builtins.object",
    "collections.OrderedDict",
    "collections.defaultdict",
    "functools.partial",
    "numpy.dtype",
    "sklearn.utils.validation.check_array",
}


class UnstorableFit(Exception):
    """The message says why."""


def dump_fit(fitted: list[Any]) -> bytes:
    from skops.io import dumps

    try:
        return bytes(dumps(fitted))
    except Exception as error:
        raise UnstorableFit(f"{type(error).__name__}: {error}") from error


def load_fit(content: bytes, template: Any) -> list[Any]:
    """`template` is the user's estimator, unfitted, which says what may be trusted."""
    from skops.io import dumps, get_untrusted_types, loads

    try:
        named = set(get_untrusted_types(data=dumps(template)))
        packages = {"sklearn", *_packages_of(template)}
        # One pass is enough for most fits, and each takes as long as the loading.
        try:
            return list(loads(content, trusted=[*named, *HARMLESS, *_TREES]))
        except TypeError:
            found = get_untrusted_types(data=content)
        strangers = [
            n for n in found if n not in named | HARMLESS and not _is_class_of(n, packages)
        ]
        if strangers:
            raise UnstorableFit(f"it holds {strangers[0]}, which your estimator does not name")
        return list(loads(content, trusted=found))
    except UnstorableFit:
        raise
    except Exception as error:
        raise UnstorableFit(f"{type(error).__name__}: {error}") from error


_TREES = (
    "sklearn.tree._tree.Tree",
    "sklearn.ensemble._hist_gradient_boosting.binning._BinMapper",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
)


def _packages_of(template: Any) -> set[str]:
    parts = [template, *template.get_params().values()]
    return {
        type(part).__module__.partition(".")[0] for part in parts if hasattr(part, "get_params")
    }


def _is_class_of(name: str, packages: set[str]) -> bool:
    """Only modules that are loaded already are looked at. A function is never trusted this way."""
    module, _, attribute = name.rpartition(".")
    found = getattr(sys.modules.get(module), attribute, None)
    return isinstance(found, type) and found.__module__.partition(".")[0] in packages
