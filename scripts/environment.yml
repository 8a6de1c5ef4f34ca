# What scripts/demo and scripts/test install when the machine lacks it.
# This Rust builds the plugins; the host builds with the Rust on PATH, if that is 1.95 or later.
name: wharfage
channels:
  - conda-forge
  - nodefaults
dependencies:
  - rust=1.96.0
  - rust-std-wasm32-unknown-unknown=1.96.0
  - rabbitmq-server=4.2.5
  - mailpit
  - postgresql
