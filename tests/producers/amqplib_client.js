// Usage: amqplib_client.js URL QUEUE BODY [HEADERS]

import amqp from "amqplib";

const [url, queue, body, more = "{}"] = process.argv.slice(2);
const connection = await amqp.connect(url);
const channel = await connection.createConfirmChannel();
const headers = { tiny: 3, ratio: 0.5, large: 2 ** 40, binary: Buffer.from([0, 255]), ...JSON.parse(more) };
channel.sendToQueue(queue, Buffer.from(body), { headers, timestamp: Date.now() });
await channel.waitForConfirms();
await connection.close();
