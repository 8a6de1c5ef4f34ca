//! W3C trace context, and spans that are exported over OTLP.
//!
//! With no exporter there are no spans, and a message's context is passed on as it is.

use std::{collections::HashMap, sync::OnceLock, time::Duration};

use opentelemetry::{
    Context,
    propagation::TextMapPropagator,
    trace::{Status, TraceContextExt, Tracer, TracerProvider},
};
pub use opentelemetry::{KeyValue, trace::SpanKind};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig};
use opentelemetry_sdk::{
    Resource,
    propagation::TraceContextPropagator,
    trace::{SdkTracer, SdkTracerProvider},
};

use crate::model::{Fields, Message};

const CONTEXT_HEADERS: [&str; 2] = ["traceparent", "tracestate"];
/// A longer header is ignored. The W3C asks that at least this much is passed on.
const MAX_HEADER_BYTES: usize = 512;
/// How long the host waits for the last export when it stops.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

/// This is set only if spans are exported.
static EXPORTER: OnceLock<Exporter> = OnceLock::new();

struct Exporter {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

/// Starts exporting spans, if the standard `OTEL_` environment variables ask for it. This blocks.
pub fn start() -> Result<(), String> {
    if !is_export_enabled() {
        return Ok(());
    }
    let protocol = match exporter_variable("PROTOCOL").as_deref() {
        None | Some("http/protobuf") => Protocol::HttpBinary,
        Some("http/json") => Protocol::HttpJson,
        Some(other) => {
            return Err(format!(
                "OTEL_EXPORTER_OTLP_PROTOCOL is {other}; use http/protobuf or http/json"
            ));
        }
    };
    let exporter = SpanExporter::builder()
        .with_http()
        .with_protocol(protocol)
        .build()
        .map_err(|error| error.to_string())?;
    let mut resource = Resource::builder();
    if !has_service_name() {
        resource = resource.with_attributes([KeyValue::new("service.name", "wharfage")]);
    }
    let provider = SdkTracerProvider::builder()
        .with_resource(resource.build())
        .with_batch_exporter(exporter)
        .build();
    let tracer = provider.tracer("wharfage");
    EXPORTER.get_or_init(|| Exporter { provider, tracer });
    Ok(())
}

fn is_export_enabled() -> bool {
    if otel_variable("SDK_DISABLED").is_some_and(|flag| flag.eq_ignore_ascii_case("true")) {
        return false;
    }
    match otel_variable("TRACES_EXPORTER") {
        Some(exporters) => exporters.contains("otlp"),
        None => exporter_variable("ENDPOINT").is_some(),
    }
}

/// Returns whether the environment gives the service a name.
fn has_service_name() -> bool {
    otel_variable("SERVICE_NAME").is_some()
        || otel_variable("RESOURCE_ATTRIBUTES")
            .is_some_and(|attributes| attributes.contains("service.name="))
}

/// Reads the environment variable `OTEL_{name}`. A blank value counts as absent.
fn otel_variable(name: &str) -> Option<String> {
    std::env::var(format!("OTEL_{name}"))
        .ok()
        .filter(|value| !value.trim().is_empty())
}

/// Reads a setting of the OTLP exporter. The variable for traces overrides the general variable.
fn exporter_variable(name: &str) -> Option<String> {
    otel_variable(&format!("EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| otel_variable(&format!("EXPORTER_OTLP_{name}")))
}

/// Sends the last spans. This blocks.
pub fn finish() {
    if let Some(exporter) = EXPORTER.get()
        && let Err(error) = exporter.provider.shutdown_with_timeout(SHUTDOWN_TIMEOUT)
    {
        tracing::warn!(%error, "the last spans were not exported");
    }
}

/// Returns the trace headers that a message came with, if they are well formed.
pub fn context_of(message: &Message) -> Fields {
    let mut headers = Fields::new();
    for name in CONTEXT_HEADERS {
        if let Some(value) = message.header_text(name)
            && value.len() <= MAX_HEADER_BYTES
        {
            headers.push((name.to_owned(), value));
        }
    }
    if headers.is_empty() {
        return headers;
    }
    // Parsing the headers and writing them again drops whatever is malformed.
    to_headers(&from_headers(&headers))
}

fn from_headers(headers: &Fields) -> Context {
    let headers: HashMap<String, String> = headers.iter().cloned().collect();
    TraceContextPropagator::new().extract_with_context(&Context::new(), &headers)
}

fn to_headers(context: &Context) -> Fields {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(context, &mut headers);
    headers
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .collect()
}

/// A span of a trace, which ends when it is dropped. With no exporter it records nothing.
pub struct Span(Option<Context>);

impl Span {
    /// Returns a span that records nothing.
    pub fn none() -> Self {
        Self(None)
    }

    /// Starts a span under the trace headers in `parent`. Returns the span, and the trace headers
    /// for any work that it causes.
    ///
    /// `describe` gives the span's name and attributes. It is called only if spans are exported.
    pub fn begin(
        parent: Fields,
        kind: SpanKind,
        describe: impl FnOnce() -> (String, Vec<KeyValue>),
    ) -> (Self, Fields) {
        let Some(Exporter { tracer, .. }) = EXPORTER.get() else {
            return (Self(None), parent);
        };
        let (name, attributes) = describe();
        let parent = from_headers(&parent);
        let builder = tracer
            .span_builder(name)
            .with_kind(kind)
            .with_attributes(attributes);
        let context = parent.with_span(builder.start_with_context(tracer, &parent));
        let headers = to_headers(&context);
        (Self(Some(context)), headers)
    }

    /// Sets an attribute on the span.
    pub fn set_attribute(&self, attribute: KeyValue) {
        if let Some(context) = &self.0 {
            context.span().set_attribute(attribute);
        }
    }

    /// Marks the span as failed.
    pub fn fail(&self, error_type: &str, reason: &str) {
        if let Some(context) = &self.0 {
            context
                .span()
                .set_attribute(KeyValue::new("error.type", error_type.to_owned()));
            context.span().set_status(Status::error(reason.to_owned()));
        }
    }
}
