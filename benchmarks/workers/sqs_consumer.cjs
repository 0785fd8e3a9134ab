// sqs-consumer: 20 consumers, each of which runs a batch of ten side by side and deletes it whole.
const { SQSClient } = require("@aws-sdk/client-sqs");
const { Consumer } = require("sqs-consumer");
const { setTimeout: sleep } = require("node:timers/promises");

const seconds = Number(process.env.SECONDS);
const endpoint = process.env.AWS_ENDPOINT_URL;
const sqs = new SQSClient({ endpoint, useQueueUrlAsEndpoint: false, md5: false });

async function notify({ user_id, template, urgent }) {
  if (seconds) await sleep(seconds * 1000);
}

for (let n = 0; n < 20; n++) {
  Consumer.create({
    sqs,
    queueUrl: `${endpoint}/000000000000/default`,
    batchSize: 10,
    handleMessageBatch: async (messages) => {
      await Promise.all(messages.map((message) => notify(JSON.parse(message.Body))));
      return messages;
    },
  }).start();
}
