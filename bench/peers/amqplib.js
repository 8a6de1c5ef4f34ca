// An amqplib consumer that the benchmark compares Wharfage with.
//
// Usage: node amqplib.js QUEUE [time]
// With `time`, it prints each task's latency in microseconds.
import amqplib from "amqplib";

const [queue = "", printsLatency] = process.argv.slice(2);
const connection = await amqplib.connect(process.env.AMQP_URL ?? "", { noDelay: true });
const channel = await connection.createChannel();
await channel.prefetch(512);
await channel.consume(queue, (message) => {
  if (!message) throw new Error("the queue is gone");
  const task = JSON.parse(message.content.toString());
  if (!task.logId.startsWith("log_")) throw new Error("that is no log");
  if (printsLatency) {
    // For this measurement, the publisher puts the time of sending in the customer id.
    const sentAtUs = Number(task.customerId);
    const nowUs = (performance.timeOrigin + performance.now()) * 1000;
    console.log(nowUs - sentAtUs);
  }
  channel.ack(message);
});
console.error("consuming");
