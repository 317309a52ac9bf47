"""Rewrites a saved model as another family's, which has the same arithmetic under other names."""

from models import edit_config, edited_tensors, read_config


def published_as(class_name, model_type=None, settings=None, tensors=None, remove=(), **more):
    """`settings` and `tensors` give new names: of settings, and for parts of tensors' names."""

    def rewrite(folder):
        config, names = read_config(folder), settings or {}
        renamed = {new: config[old] for old, new in names.items()}
        renamed |= {"architectures": [class_name], "model_type": model_type or config["model_type"]}
        edit_config(folder, [*names, *remove], **renamed | more)
        rename_all(folder, tensors or {})

    return rewrite


def rename_all(folder, parts):
    with edited_tensors(folder) as tensors:
        for old, new in parts.items():
            names = [name for name in tensors if old in name]
            assert names, old
            tensors |= {name.replace(old, new): tensors.pop(name) for name in names}


def in_turn(*rewrites):
    def rewrite(folder):
        for step in rewrites:
            step(folder)

    return rewrite
