//! Exports spans over OTLP, if the standard variables ask for it.

use std::time::Duration;

use opentelemetry_otlp::{Protocol, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;

/// The headers of W3C Trace Context.
pub const TRACE_HEADERS: [&str; 2] = ["traceparent", "tracestate"];
/// How long the exit waits for the last spans to be exported.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

/// The trace headers for a handler. They come from the current span if traces are exported, and else from the message.
pub fn trace_of_run(message: Option<&brimful::Context>) -> Vec<(String, String)> {
    let span = tracing::Span::current();
    if !span.is_disabled() {
        return brimful::trace_headers(&span);
    }
    let carried = |name: &str| Some((name.to_owned(), message?.header(name)?.to_owned()));
    TRACE_HEADERS.into_iter().filter_map(carried).collect()
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// An OTLP setting, from the variable for traces or else the general one.
fn otlp_variable(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

/// Call this outside the runtime, since the exporter's client blocks. Errors never show a variable's value, which may
/// be a secret.
pub fn from_environment() -> Result<Option<SdkTracerProvider>, &'static str> {
    let is_enabled =
        variable("OTEL_TRACES_EXPORTER").map_or(otlp_variable("ENDPOINT").is_some(), |names| names.contains("otlp"));
    if !is_enabled || variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return Ok(None);
    }
    let protocol = match otlp_variable("PROTOCOL").map(|name| name.trim().to_ascii_lowercase()).as_deref() {
        Some("grpc") => {
            return Err(
                "gRPC is not spoken; set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf, and name the collector's HTTP port",
            );
        }
        Some("http/json") => Protocol::HttpJson,
        // This is the standard's default. The exporter's own is JSON, which some collectors refuse.
        _ => Protocol::HttpBinary,
    };
    let exporter = opentelemetry_otlp::SpanExporter::builder().with_http().with_protocol(protocol).build();
    let exporter = exporter.map_err(|_| "check the OTEL_EXPORTER_OTLP_ variables, and the system's CA certificates")?;
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|attributes| attributes.contains("service.name="));
    let resource = if is_named { Resource::builder() } else { Resource::builder().with_service_name("brimful") };
    Ok(Some(SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(resource.build()).build()))
}

pub fn finish(provider: SdkTracerProvider) {
    if provider.shutdown_with_timeout(SHUTDOWN_TIMEOUT).is_err() {
        tracing::warn!("the last spans could not be exported");
    }
}
