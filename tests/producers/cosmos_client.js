// Makes one point read with Microsoft's SDK for Cosmos DB, as if it were a given time.
//
// Usage: node cosmos_client.js CONNECTION_STRING DATE DATABASE CONTAINER ID PARTITION_KEY_AS_JSON

import { mock } from "node:test";
import { CosmosClient } from "@azure/cosmos";

const [connectionString, date, database, container, id, partitionKey] = process.argv.slice(2);

mock.timers.enable({ apis: ["Date"], now: Date.parse(date) });
const client = new CosmosClient({ connectionString, connectionPolicy: { enableEndpointDiscovery: false } });
const item = client.database(database).container(container).item(id, JSON.parse(partitionKey));
// Only the request matters, and the server's 404 has none of the fields that the SDK expects.
await item.read().catch(() => {});
client.dispose();
