"""Looks up transformers' own model classes. It runs in the trial load's helper process."""

from typing import Any


def declared_class_name(config: dict[str, Any]) -> str | None:
    names = config.get("architectures")
    name = names[0] if isinstance(names, list) and names else names
    return name if isinstance(name, str) and name else None


def find_model_class(name: str | None) -> Any:
    """Return transformers' own model class of this name, or None."""
    import transformers

    try:
        found = getattr(transformers, name or "")
        return found if issubclass(found, transformers.PreTrainedModel) and found.config_class else None
    except (AttributeError, TypeError, ImportError):
        return None


def auto_mappings() -> list[Any]:
    """Return the tables from which the auto classes pick a model class, one for each task."""
    from transformers.models.auto import modeling_auto

    tables = vars(modeling_auto).items()
    return [table for name, table in tables if name.startswith("MODEL_") and name.endswith("_MAPPING")]


def auto_classes(mapping: Any, config_class: Any) -> tuple[Any, ...]:
    found = mapping.get(config_class, None) or ()
    return found if isinstance(found, tuple) else (found,)
