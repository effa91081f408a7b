"""The comparisons of JSON Schemas, OpenAPI documents and cargo features."""

import unittest

import features
import json_schema
import openapi
from json_schema import Direction, Json

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
PREFIX = {"patternProperties": {"^x": NUMBER}}


def record(required: str = "", **fields: Json) -> Json:
    return {"type": "object", "properties": fields, "required": required.split()}


def closed(schema: Json) -> Json:
    return schema | {"additionalProperties": False}


def mapping(values: Json) -> Json:
    return {"type": "object", "additionalProperties": values}


# The schema before and after, and words of the report for input and for output. No words means no break.
SCHEMAS: dict[str, tuple[Json, Json, str, str]] = {
    "description": (TEXT | {"description": "a"}, TEXT | {"description": "b"}, "", ""),
    "field added": (closed(record(a=TEXT)), closed(record(a=TEXT, b=TEXT)), "", ""),
    "required field added": (record(a=TEXT), record("b", a=TEXT, b=TEXT), "x.b: is now required", ""),
    "field removed": (record(a=TEXT, b=TEXT), record(a=TEXT), "x.b: is gone", "x.b: is gone"),
    "field named like an annotation": (record(title=TEXT), record(), "x.title: is gone", "x.title: is gone"),
    "field made optional": (record("a", a=TEXT), record(a=TEXT), "", "x.a: may now be missing"),
    "type changed": (record(a=TEXT), record(a=NUMBER), "x.a: no longer accepts string", "x.a: may now be integer"),
    "null added": (TEXT, {"type": ["string", "null"]}, "", "may now be null"),
    "choice removed": ({"anyOf": [TEXT, NUMBER]}, TEXT, "no longer accepts integer", ""),
    "choice respelled": ({"anyOf": [TEXT, NUMBER]}, {"type": ["integer", "string"]}, "", ""),
    "always null": ({"anyOf": [record(a=TEXT), {"type": "null"}]}, {"type": "null"}, "object", "has lost its fields"),
    "beside a catch-all": ({"anyOf": [record(a=TEXT), {}]}, {"anyOf": [record(), {}]}, "is gone", "is gone"),
    "fractions added": (NUMBER, {"type": "number"}, "", "may now be number"),
    "anything narrowed": (True, TEXT, "no longer accepts any value", ""),
    "minimum raised": (NUMBER | {"minimum": 0}, NUMBER | {"minimum": 1}, "`minimum` was 0, and is now 1", ""),
    "maximum raised": (NUMBER | {"maximum": 1}, NUMBER | {"maximum": 2}, "", "`maximum` was 1, and is now 2"),
    "limit added": (TEXT, TEXT | {"maxLength": 9}, "`maxLength` was unset", ""),
    "limit beside null": ({"type": "null"}, {"type": ["array", "null"], "maxItems": 9}, "", "may now be array"),
    "pattern rewritten": (TEXT | {"pattern": "a"}, TEXT | {"pattern": "b"}, "`pattern`", "`pattern`"),
    "pattern extended": (TEXT | {"pattern": "a"}, TEXT | {"pattern": "a|b"}, "", "`pattern`"),
    "enum value added": (TEXT | {"enum": ["a"]}, TEXT | {"enum": ["a", "b"]}, "", ""),
    "enum value removed": (TEXT | {"enum": ["a", "b"]}, {"const": "a"}, "now accepts only ['a']", ""),
    "other fields refused": (record(a=TEXT), closed(record(a=TEXT)), "x.*: no longer accepts", ""),
    "prefix allowed": (closed(record(a=TEXT)), closed(record(a=TEXT)) | PREFIX, "", ""),
    "prefix of a field": (closed(record(xa=TEXT)), closed(record(xa=TEXT)) | PREFIX, "`patternProperties`", ""),
    "prefix narrowed": (record(a=TEXT), record(a=TEXT) | PREFIX, "`patternProperties`", ""),
    "map values": (mapping(record(a=TEXT)), mapping(record()), "x.*.a: is gone", "x.*.a: is gone"),
    "map key taken": (mapping(TEXT), mapping(TEXT) | record(a=NUMBER), "x.a: no longer", "x.a: may now"),
    "items": ({"type": "array", "items": TEXT}, {"type": "array", "items": NUMBER}, "x[]: no longer", "x[]: may now"),
    "unknown keyword added": (NUMBER, NUMBER | {"multipleOf": 2}, "`multipleOf`", ""),
}


def content(schema: Json) -> Json:
    return {"content": {"application/json": {"schema": schema}}}


def query(name: str, schema: Json = TEXT, *, required: bool = False) -> Json:
    return {"in": "query", "name": name, "schema": schema, "required": required}


REPLIES = {"200": content(record(id=TEXT)), "404": content({"$ref": "#/components/schemas/Problem"})}
OPERATION = {
    "operationId": "a",
    "parameters": [query("after")],
    "requestBody": content(record(a=TEXT)),
    "responses": REPLIES,
}


def document(problem: Json = None, method: str = "post", **changes: Json) -> Json:
    schemas = {"Problem": problem or record(detail=TEXT)}
    return {"paths": {"/a": {method: OPERATION | changes}}, "components": {"schemas": schemas}}


# The document after, and words of the report.
DOCUMENTS: dict[str, tuple[Json, str]] = {
    "summary": (document(summary="new"), ""),
    "optional parameter added": (document(parameters=[query("after"), query("limit")]), ""),
    "request widened": (document(requestBody=content(record(a={"type": ["string", "null"]}))), ""),
    "reply field added": (document(responses=REPLIES | {"200": content(record("b", id=TEXT, b=TEXT))}), ""),
    "error added and removed": (document(responses={"200": REPLIES["200"], "409": {}}), ""),
    "operation removed": (document(method="put"), "POST /a: is gone"),
    "operation renamed": (document(operationId="b"), "operationId"),
    "token needed": (document(security=[{"token": []}]), "credentials"),
    "parameter removed": (document(parameters=[]), "query parameter after: is gone"),
    "parameter required": (document(parameters=[query("after", required=True)]), "after: is now required"),
    "parameter narrowed": (document(parameters=[query("after", TEXT | {"minLength": 1})]), "`minLength`"),
    "body required": (document(requestBody=content(record(a=TEXT)) | {"required": True}), "a body is now required"),
    "request narrowed": (document(requestBody=content(record("a", a=TEXT))), "request.a: is now required"),
    "media type removed": (document(requestBody={"content": {}}), "application/json is gone"),
    "status changed": (document(responses={"201": REPLIES["200"]}), "reply 200: is gone"),
    "reply field removed": (document(responses={"200": content(record())}), "reply 200.id: is gone"),
    "referenced field removed": (document(problem=record(title=TEXT)), "reply 404.detail: is gone"),
}

RELEASED_FEATURES = {"a": {"default": ["x"], "x": ["dep:old"], "y": []}}
FEATURES: dict[str, tuple[features.Features, str]] = {
    "additions": ({"a": {"default": ["z"], "x": ["dep:new"], "y": [], "z": ["x"]}, "b": {}}, ""),
    "feature removed": ({"a": {"default": ["x"], "x": []}}, "the feature y is gone"),
    "default removed": ({"a": {"default": [], "x": [], "y": []}}, "default no longer turns on x"),
    "package removed": ({}, "a: is no longer published"),
}


class Documents(unittest.TestCase):
    def assert_report(self, found: list[str], words: str) -> None:
        if words:
            self.assertIn(words, "\n".join(found))
        else:
            self.assertEqual(found, [])

    def test_schemas(self) -> None:
        for name, (old, new, for_input, for_output) in SCHEMAS.items():
            for direction, words in [(Direction.INPUT, for_input), (Direction.OUTPUT, for_output)]:
                with self.subTest(name, direction=direction):
                    self.assert_report(json_schema.breaks(old, new, direction, "x"), words)
                    self.assert_report(json_schema.breaks(old, old, direction, "x"), "")

    def test_openapi(self) -> None:
        for name, (new, words) in DOCUMENTS.items():
            with self.subTest(name):
                self.assert_report(openapi.breaks(document(), new), words)

    def test_features(self) -> None:
        for name, (new, words) in FEATURES.items():
            with self.subTest(name):
                self.assert_report(features.breaks(RELEASED_FEATURES, new), words)
