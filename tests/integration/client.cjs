// An OPC UA client that shares no code with the server. It prints its results as one line of JSON.
const ua = require("node-opcua-client");

const [url, speedNode] = process.argv.slice(2);

async function exerciseServer(session) {
  const readValue = async (nodeId) => (await session.read({ nodeId })).value.value;
  const callMethod = async (name, ...inputArguments) => {
    const request = { objectId: "ns=2;s=linesim/PM3", methodId: `ns=2;s=${name}`, inputArguments };
    return (await session.call(request)).statusCode.name;
  };
  const waitUntil = async (condition) => {
    while (!(await condition())) await new Promise((resolve) => setTimeout(resolve, 50));
  };
  const toDouble = (value) => ({ dataType: "Double", value });

  const fields = ["2:number", "2:id", "2:simulated", "2:class", "2:cause"];
  const subscription = await session.createSubscription2({ requestedPublishingInterval: 100, publishingEnabled: true });
  const item = await subscription.monitor(
    { nodeId: "i=2253", attributeId: ua.AttributeIds.EventNotifier },
    { queueSize: 10000, filter: ua.constructEventFilter(fields) },
    ua.TimestampsToReturn.Both,
  );
  const events = [];
  item.on("changed", (values) => events.push(values.map((variant) => variant.value)));
  await waitUntil(() => events.length >= 30);

  const unit = (await readValue("ns=2;s=linesim/speed_m_s.unit")).displayName.text;
  const statuses = [
    await callMethod("set_speed", toDouble(500)),
    await callMethod("set_speed", toDouble(6)),
    await callMethod("change_reel"),
    await callMethod("set_grade", { dataType: "String", value: "80 g" }, toDouble(0.65), toDouble(0.025)),
  ];
  await waitUntil(async () => (await readValue(speedNode)) === 6 && (await readValue("ns=2;s=grade")) === "80 g");
  const reelId = { dataType: "String", value: "007" };
  statuses.push(await callMethod("change_reel", reelId));
  await waitUntil(async () => (await readValue("ns=2;s=reel_id")) === "007");
  const writeValue = async (name, value) => (await session.write({ nodeId: `ns=2;s=${name}`, attributeId: 13, value: { value } })).name;
  statuses.push(await writeValue("next_reel_id", { ...reelId, value: "008" }));
  statuses.push(await writeValue("reel_trigger", { dataType: "UInt16", value: 1 }));
  await waitUntil(async () => (await readValue("ns=2;s=last_reel_id")) === "007");
  const writeStatus = await session.write({ nodeId: speedNode, attributeId: 13, value: { value: toDouble(1) } });
  console.log(JSON.stringify({ events, unit, statuses, writeStatus: writeStatus.name }));
}

const client = ua.OPCUAClient.create({ endpointMustExist: false, connectionStrategy: { maxRetry: 0 } });
client.withSessionAsync(url, exerciseServer).then(() => process.exit(0));
