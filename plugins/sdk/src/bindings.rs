//! The bindings that wit-bindgen generates from `plugin.wit`, the contract with the host.
//!
//! A compiled plugin imports only the host functions that it calls.

#![allow(missing_docs, clippy::too_many_arguments)]

wit_bindgen::generate!({
    world: "task-handler",
    additional_derives: [PartialEq],
    pub_export_macro: true,
    export_macro_name: "export_handler",
    default_bindings_module: "wharfage_sdk::bindings",
});

/// The bindings for classifiers. They share their types with the handler's bindings.
pub mod classifying {
    wit_bindgen::generate!({
        world: "error-classifier",
        pub_export_macro: true,
        export_macro_name: "export_classifier",
        default_bindings_module: "wharfage_sdk::bindings::classifying",
        with: {
            "wharfage:plugin/types@1.1.0": crate::bindings::wharfage::plugin::types,
            "wharfage:plugin/context@1.1.0": crate::bindings::wharfage::plugin::context,
        },
    });
}
