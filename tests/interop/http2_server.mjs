// usage: node http2_server.mjs STREAM_LIMIT SESSION_REQUESTS [CERTIFICATE KEY]
//
// Echoes each request's body, and closes a session gracefully after SESSION_REQUESTS requests.
import { readFileSync } from 'node:fs';
import { createSecureServer, createServer } from 'node:http2';

const [streamLimit, sessionRequests, certificate, key] = process.argv.slice(2);
const options = { settings: { maxConcurrentStreams: Number(streamLimit) } };
const server = certificate
  ? createSecureServer({ ...options, cert: readFileSync(certificate), key: readFileSync(key) })
  : createServer(options);

server.on('session', (session) => {
  let requestCount = 0;
  session.on('stream', (stream) => {
    stream.respond({ ':status': 200 });
    stream.pipe(stream);
    if (++requestCount === Number(sessionRequests)) setImmediate(() => session.close());
  });
});
server.listen(0, '127.0.0.1', () => console.log(`listening on 127.0.0.1:${server.address().port}`));
process.on('SIGTERM', () => process.exit(0));
