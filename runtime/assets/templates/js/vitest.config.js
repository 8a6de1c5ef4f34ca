// Under Node.js, axios would open real connections. Its browser build uses `fetch`, as it does in the
// sandbox, so the fake host answers it.

export default { resolve: { alias: { axios: "axios/dist/browser/axios.cjs" } } };
