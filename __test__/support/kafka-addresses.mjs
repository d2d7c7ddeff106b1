/**
 * A Kafka client goes on to the address that the broker names in its replies, and so would leave a proxy after its
 * first request. This returns a function from a chunk of replies to the whole replies so far, naming the proxy's port.
 */
export function readdressReplies({ host, port }, proxyPort) {
  const [broker, proxy] = [port, proxyPort].map((each) => {
    const address = Buffer.alloc(host.length + 4, host);
    address.writeInt32BE(each, host.length);
    return address;
  });
  let pending = Buffer.alloc(0);

  return (chunk) => {
    pending = Buffer.concat([pending, chunk]);
    // Each reply begins with its length.
    let end = 0;
    while (end + 4 <= pending.length && end + 4 + pending.readInt32BE(end) <= pending.length) {
      end += 4 + pending.readInt32BE(end);
    }
    const replies = pending.subarray(0, end);
    pending = pending.subarray(end);
    for (let at = replies.indexOf(broker); at >= 0; at = replies.indexOf(broker, at + 1)) proxy.copy(replies, at);
    return replies;
  };
}
