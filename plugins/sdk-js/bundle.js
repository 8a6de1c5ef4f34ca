// How `wharfage plugin build` has jco bundle a plugin with its packages.

export default { external: [/^wharfage:/], transform: { target: "esnext" } };
