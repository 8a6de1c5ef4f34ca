// A Rascal consumer that the benchmark compares Wharfage with.
//
// Usage: node rascal.js QUEUE
import rascal from "rascal";

const [queue = ""] = process.argv.slice(2);
// Rascal passes both options to amqplib, although its types declare only `timeout`.
const socketOptions = { noDelay: true, timeout: 10000 };
const vhost = {
  connection: { url: process.env.AMQP_URL, socketOptions },
  queues: { [queue]: { assert: false } },
  subscriptions: { tasks: { queue, prefetch: 512, contentType: "application/json" } },
};
const broker = await rascal.BrokerAsPromised.create(rascal.withDefaultConfig({ vhosts: { "/": vhost } }));
const subscription = await broker.subscribe("tasks");
subscription.on("error", (error) => {
  throw error;
});
subscription.on("message", (_, task, ackOrNack) => {
  if (!task.logId.startsWith("log_")) throw new Error("that is no log");
  ackOrNack();
});
