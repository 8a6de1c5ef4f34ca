// The options with which `wharfage plugin build` has jco bundle a plugin and its packages.
// The host provides the `wharfage:` modules, so they stay out of the bundle.

export default { external: [/^wharfage:/], transform: { target: "esnext" } };
