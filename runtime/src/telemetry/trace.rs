//! W3C trace context, and spans for OTLP. With no exporter there are no spans, and a message's context is passed on as it is.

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

const HEADERS: [&str; 2] = ["traceparent", "tracestate"];
/// The least that W3C asks to be passed on.
const LONGEST_HEADER: usize = 512;
const LAST_EXPORT: Duration = Duration::from_secs(3);

static EXPORTING: OnceLock<(SdkTracerProvider, SdkTracer)> = OnceLock::new();

/// Starts exporting if the standard variables say where to. This blocks.
pub fn start() -> Result<(), String> {
    let variable = |name: &str| {
        std::env::var(format!("OTEL_{name}"))
            .ok()
            .filter(|value| !value.trim().is_empty())
    };
    let of_exporter = |name| {
        variable(&format!("EXPORTER_OTLP_TRACES_{name}"))
            .or_else(|| variable(&format!("EXPORTER_OTLP_{name}")))
    };
    let is_wanted = variable("TRACES_EXPORTER")
        .map_or(of_exporter("ENDPOINT").is_some(), |names| {
            names.contains("otlp")
        });
    if !is_wanted || variable("SDK_DISABLED").is_some_and(|flag| flag.eq_ignore_ascii_case("true"))
    {
        return Ok(());
    }
    let protocol = match of_exporter("PROTOCOL").as_deref() {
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
    let is_named = variable("SERVICE_NAME").is_some()
        || variable("RESOURCE_ATTRIBUTES")
            .is_some_and(|attributes| attributes.contains("service.name="));
    let resource = Resource::builder()
        .with_attributes((!is_named).then(|| KeyValue::new("service.name", "wharfage")));
    let provider = SdkTracerProvider::builder()
        .with_resource(resource.build())
        .with_batch_exporter(exporter)
        .build();
    EXPORTING.get_or_init(|| (provider.clone(), provider.tracer("wharfage")));
    Ok(())
}

/// Sends the last spans. This blocks.
pub fn finish() {
    if let Some(Err(error)) = EXPORTING
        .get()
        .map(|(provider, _)| provider.shutdown_with_timeout(LAST_EXPORT))
    {
        tracing::warn!(%error, "the last spans were not exported");
    }
}

/// The context that a message came with, if it is well formed.
pub fn context_of(message: &Message) -> Fields {
    let given = |name: &str| {
        Some((
            name.to_owned(),
            message
                .header_text(name)
                .filter(|text| text.len() <= LONGEST_HEADER)?,
        ))
    };
    match HEADERS.into_iter().filter_map(given).collect::<Fields>() {
        none if none.is_empty() => none,
        given => written(&read(&given)),
    }
}

fn read(fields: &Fields) -> Context {
    TraceContextPropagator::new().extract_with_context(
        &Context::new(),
        &HashMap::<_, _>::from_iter(fields.iter().cloned()),
    )
}

fn written(context: &Context) -> Fields {
    let mut fields = HashMap::new();
    TraceContextPropagator::new().inject_context(context, &mut fields);
    fields
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .collect()
}

/// It ends when it is dropped.
pub struct Span(Option<Context>);

impl Span {
    /// Returns a span that records nothing.
    pub fn none() -> Self {
        Self(None)
    }

    /// Also returns the context for whatever it causes. `describe` gives its name and attributes.
    pub fn begin(
        parent: Fields,
        kind: SpanKind,
        describe: impl FnOnce() -> (String, Vec<KeyValue>),
    ) -> (Self, Fields) {
        let Some((_, tracer)) = EXPORTING.get() else {
            return (Self(None), parent);
        };
        let ((name, attributes), parent) = (describe(), read(&parent));
        let builder = tracer
            .span_builder(name)
            .with_kind(kind)
            .with_attributes(attributes);
        let context = parent.with_span(builder.start_with_context(tracer, &parent));
        let fields = written(&context);
        (Self(Some(context)), fields)
    }

    pub fn note(&self, attribute: KeyValue) {
        if let Some(context) = &self.0 {
            context.span().set_attribute(attribute);
        }
    }

    pub fn fail(&self, kind: &str, why: &str) {
        if let Some(context) = &self.0 {
            context
                .span()
                .set_attribute(KeyValue::new("error.type", kind.to_owned()));
            context.span().set_status(Status::error(why.to_owned()));
        }
    }
}
