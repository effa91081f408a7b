"""Compares two versions of a JSON Schema.

Input, such as a request or a settings file, must still accept all that it accepted. Output, such as a reply, must keep
its fields and their types, and may gain fields and enum values. What cannot be shown to be safe, such as a rewritten
pattern, counts as a break.
"""

import re
from collections.abc import Iterator
from enum import Enum
from typing import Any

Json = Any
Schema = dict[str, Json]


class Direction(Enum):
    INPUT = "input"
    OUTPUT = "output"


ANNOTATIONS = {
    "$schema",
    "$defs",
    "definitions",
    "$comment",
    "title",
    "description",
    "examples",
    "default",
    "deprecated",
}
LOWER_LIMITS = {"minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties"}
UPPER_LIMITS = {"maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties"}
STRUCTURE = {"type", "enum", "properties", "required", "additionalProperties", "items"}
TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}


def inline_references(value: Json, document: Json, inside: tuple[str, ...] = ()) -> Json:
    """Replaces each `$ref` by its target. A reference from inside its own target stays, and is compared by name."""
    if isinstance(value, list):
        return [inline_references(item, document, inside) for item in value]
    if not isinstance(value, dict):
        return value
    inlined = {key: inline_references(item, document, inside) for key, item in value.items()}
    reference = value.get("$ref")
    if not isinstance(reference, str) or reference in inside:
        return inlined
    target = document
    for key in reference.split("/")[1:]:
        target = target[key]
    del inlined["$ref"]
    return inline_references(target, document, (*inside, reference)) | inlined


def alternatives(schema: Schema | bool) -> list[Schema]:
    """The same schema as a choice between schemas of one type each. `oneOf` is read as `anyOf`."""
    if isinstance(schema, bool):
        return [{}] if schema else []
    schema = {key: value for key, value in schema.items() if key not in ANNOTATIONS}
    if "const" in schema:
        value = schema.pop("const")
        schema |= {"enum": [value], "type": TYPES.get(type(value))}
    for keyword in ("anyOf", "oneOf"):
        choices = [choice for listed in schema.get(keyword, []) for choice in alternatives(listed)]
        shared = {key: value for key, value in schema.items() if key != keyword}
        # Where a choice and its parent have the same keyword they cannot be merged, and are compared as they stand.
        if choices and not any(shared.keys() & choice.keys() for choice in choices):
            return [merged for choice in choices for merged in alternatives(shared | choice)]
    if isinstance(schema.get("type"), list):
        return [schema | {"type": name} for name in schema["type"]]
    return [schema]


def breaks(old: Schema | bool, new: Schema | bool, direction: Direction, at: str) -> list[str]:
    is_input = direction is Direction.INPUT
    olds, news = alternatives(old), alternatives(new)
    # Every value of a narrow alternative must be a value of some wide one.
    narrows, wides = (olds, news) if is_input else (news, olds)
    found = []
    for narrow in narrows:
        name = narrow.get("type")
        same = [wide for wide in wides if wide.get("type") == name]
        wider = [wide for wide in wides if "type" not in wide or (name, wide["type"]) == ("integer", "number")]
        attempts = [list(of_one_type(narrow, wide, direction, at)) for wide in same or wider]
        missing = f"{at}: {'no longer accepts' if is_input else 'may now be'} {name or 'any value'}"
        closest = min(attempts or [[missing]], key=len)
        found += closest
    if not is_input and any("properties" in it for it in olds) and not any("properties" in it for it in news):
        found.append(f"{at}: has lost its fields")
    return list(dict.fromkeys(found))


def of_one_type(narrow: Schema, wide: Schema, direction: Direction, at: str) -> Iterator[str]:
    is_input = direction is Direction.INPUT
    old, new = (narrow, wide) if is_input else (wide, narrow)
    for keyword in sorted(wide.keys() - STRUCTURE):
        if keyword == "patternProperties" and is_input and only_adds_names(old, new):
            continue
        # A limit says nothing about null.
        if keyword in LOWER_LIMITS | UPPER_LIMITS and narrow.get("type") == "null":
            continue
        if keyword not in narrow or not implies(keyword, narrow[keyword], wide[keyword]):
            yield f"{at}: `{keyword}` was {old.get(keyword, 'unset')}, and is now {new.get(keyword, 'unset')}"
    if is_input and "enum" in new and ("enum" not in old or any(value not in new["enum"] for value in old["enum"])):
        yield f"{at}: now accepts only {new['enum']}"
    if narrow.get("type") in ("array", None) and ("items" in old or "items" in new):
        yield from breaks(old.get("items", True), new.get("items", True), direction, f"{at}[]")
    if narrow.get("type") in ("object", None):
        for name in sorted(set(wide.get("required", [])) - set(narrow.get("required", []))):
            yield f"{at}.{name}: {'is now required' if is_input else 'may now be missing'}"
        yield from of_fields(old, new, direction, at)


def only_adds_names(old: Schema, new: Schema) -> bool:
    """Whether the new `patternProperties` cover only names that were refused."""
    if old.get("additionalProperties") is not False or "patternProperties" in old:
        return False
    return not any(
        re.search(pattern, name) for pattern in new["patternProperties"] for name in old.get("properties", {})
    )


def of_fields(old: Schema, new: Schema, direction: Direction, at: str) -> Iterator[str]:
    old_fields, new_fields = old.get("properties", {}), new.get("properties", {})
    for name, field in old_fields.items():
        if name in new_fields:
            yield from breaks(field, new_fields[name], direction, f"{at}.{name}")
        else:
            yield f"{at}.{name}: is gone"
    old_others, new_others = old.get("additionalProperties", True), new.get("additionalProperties", True)
    is_map = isinstance(old_others, dict)
    if is_map:
        # A user could already choose these names.
        for name in sorted(new_fields.keys() - old_fields.keys()):
            yield from breaks(old_others, new_fields[name], direction, f"{at}.{name}")
    if old_others != new_others and (is_map or direction is Direction.INPUT):
        yield from breaks(old_others, new_others, direction, f"{at}.*")


def implies(keyword: str, narrow: Json, wide: Json) -> bool:
    """Whether every value that meets the narrow constraint meets the wide one."""
    if keyword in LOWER_LIMITS:
        return bool(narrow >= wide)
    if keyword in UPPER_LIMITS:
        return bool(narrow <= wide)
    return bool(narrow == wide or (keyword == "pattern" and wide.startswith(f"{narrow}|")))
