//! Each route is added together with its description, so `/openapi.json` cannot leave one out.

use std::sync::Arc;

use axum::Router;
use axum::handler::Handler;
use axum::http::{Method, StatusCode, header};
use axum::routing::{get, on};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use super::problem::ProblemView;
use crate::server::Server;

#[derive(Default)]
pub(super) struct Api {
    router: Router<Arc<Server>>,
    paths: Value,
}

pub(super) struct Operation(Value);

fn generator() -> SchemaGenerator {
    SchemaSettings::draft2020_12().for_serialize().with(|settings| settings.inline_subschemas = true).into_generator()
}

pub(super) fn schema_of<T: JsonSchema>() -> Value {
    generator().subschema_for::<T>().into()
}

impl Operation {
    pub fn new(id: &str, summary: &str) -> Self {
        Self(json!({ "operationId": id, "summary": summary, "parameters": [] })).fails(&[401, 403, 414, 431])
    }

    pub fn query(self, name: &str, schema: Value, description: &str) -> Self {
        self.parameter(json!({ "in": "query", "name": name, "schema": schema, "description": description }))
    }

    pub fn paged(self) -> Self {
        self.query("after", json!({ "type": "string" }), "The `next` of the page before").fails(&[400, 422])
    }

    /// A paged listing whose caller chooses the size of a page.
    pub fn limited(self) -> Self {
        let limit = json!({ "type": "string", "pattern": "^(\\+?0*[1-9][0-9]*)?$" });
        self.query("limit", limit, "A whole number; 100 by default, and a page ends at 1,000").paged()
    }

    pub fn with_bodies(self) -> Self {
        let encoding = json!({ "type": "string", "enum": ["base64", ""] });
        self.query("bodies", encoding, "With base64, bodies and results are given byte for byte, even if they are JSON")
    }

    pub fn header(self, name: &str, description: &str) -> Self {
        self.header_of(name, json!({ "type": "string" }), description)
    }

    pub fn header_of(self, name: &str, schema: Value, description: &str) -> Self {
        self.parameter(json!({ "in": "header", "name": name, "schema": schema, "description": description }))
    }

    pub fn idempotent(self) -> Self {
        self.header("Idempotency-Key", "A repeat within 24 hours gets the first answer").fails(&[409, 422])
    }

    fn parameter(mut self, parameter: Value) -> Self {
        self.0["parameters"].as_array_mut().expect("`Operation::new` makes it an array").push(parameter);
        self
    }

    pub fn takes(self, schema: Value) -> Self {
        self.body(json!({ "required": true, "content": { "application/json": { "schema": schema } } }))
    }

    pub fn takes_anything(self) -> Self {
        self.body(json!({ "content": { "application/json": { "schema": {} }, "application/octet-stream": {} } }))
    }

    fn body(mut self, body: Value) -> Self {
        self.0["requestBody"] = body;
        self.fails(&[400, 408, 413, 422, 503])
    }

    pub fn gives<T: JsonSchema>(self, status: u16) -> Self {
        self.reply(status, json!({ "application/json": { "schema": schema_of::<T>() } }))
    }

    pub fn fails(self, statuses: &[u16]) -> Self {
        let problem = json!({ "application/problem+json": { "schema": { "$ref": "#/components/schemas/Problem" } } });
        statuses.iter().fold(self, |operation, status| operation.reply(*status, problem.clone()))
    }

    pub fn reply(mut self, status: u16, content: Value) -> Self {
        let description = StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason());
        self.0["responses"][status.to_string()] = json!({ "description": description, "content": content });
        self
    }

    pub fn needs_no_token(mut self) -> Self {
        self.0["security"] = json!([]);
        self
    }
}

impl Api {
    pub fn add<T: 'static>(
        mut self,
        method: Method,
        path: &str,
        handler: impl Handler<T, Arc<Server>>,
        mut operation: Operation,
    ) -> Self {
        for name in path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}')) {
            let parameter =
                json!({ "in": "path", "name": name, "required": true, "schema": { "type": "string", "minLength": 1 } });
            operation = operation.parameter(parameter).fails(&[400, 404]);
        }
        // Every route under /v1/ calls a broker or a store, which may refuse or be down.
        if path.starts_with("/v1/") {
            operation = operation.fails(&[422, 503]);
        }
        self.paths[path][method.as_str().to_lowercase()] = operation.0;
        self.router = self.router.route(path, on(method.try_into().expect("it is a standard method"), handler));
        self
    }

    pub fn into_router(self) -> Router<Arc<Server>> {
        let description = json!({
            "openapi": "3.1.0",
            "info": { "title": "Brimful", "version": env!("CARGO_PKG_VERSION") },
            "security": [{ "token": [] }, {}],
            "paths": self.paths,
            "components": {
                "securitySchemes": { "token": { "type": "http", "scheme": "bearer", "description": "If `server.token` or `server.tokens` is set" } },
                "schemas": { "Problem": schema_of::<ProblemView<'_>>() },
            },
        });
        let reply = ([(header::CONTENT_TYPE, "application/json")], bytes::Bytes::from(description.to_string()));
        self.router.route("/openapi.json", get(reply))
    }
}
