// Usage: node amqplib.js QUEUE [time]   With `time`, it prints each task's delay in microseconds.
import amqplib from "amqplib";

const [queue = "", printsTimes] = process.argv.slice(2);
const connection = await amqplib.connect(process.env.AMQP_URL ?? "", { noDelay: true });
const channel = await connection.createChannel();
await channel.prefetch(512);
await channel.consume(queue, (message) => {
  if (!message) throw new Error("the queue is gone");
  const task = JSON.parse(message.content.toString());
  if (!task.logId.startsWith("log_")) throw new Error("that is no log");
  if (printsTimes) console.log((performance.timeOrigin + performance.now()) * 1000 - Number(task.customerId));
  channel.ack(message);
});
console.error("consuming");
