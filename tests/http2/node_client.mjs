// usage: node node_client.mjs streams|load URL CA_FILE. Exits with an error if a check fails.
import assert from 'node:assert/strict';
import {randomBytes} from 'node:crypto';
import {once} from 'node:events';
import {readFileSync} from 'node:fs';
import http2 from 'node:http2';
import {buffer, text} from 'node:stream/consumers';

const [mode, url, caFile] = process.argv.slice(2);
const connect = () => http2.connect(url, {ca: readFileSync(caFile)});
const post = (session, options) => session.request({':method': 'POST', ':path': '/echo'}, options);

// Against http2_peer.
async function checkStreams() {
  const session = connect();
  const unread = session.request({':path': '/bytes?size=2000000000'});
  await once(unread, 'response');

  const duplex = post(session, {waitForTrailers: true});
  duplex.on('wantTrailers', () => duplex.sendTrailers({'x-sum': '6'}));
  for (const part of ['one', 'two', 'three']) {
    duplex.write(part);
    assert.equal(String(await once(duplex, 'data')), part);
  }
  duplex.end();
  assert.equal((await once(duplex, 'trailers'))[0]['x-sum'], '6');

  // More than the server's stream limit.
  await Promise.all(Array.from({length: 200}, async (_, index) => {
    const body = randomBytes(index * 100);
    assert.ok(body.equals(await buffer(post(session).end(body))));
  }));

  await assert.rejects(text(session.request({':path': '/fail'})), /NGHTTP2_INTERNAL_ERROR/);
  unread.close(http2.constants.NGHTTP2_CANCEL);
  unread.resume();
  assert.equal(await text(session.request({':path': '/hello'})), 'hello');
  session.close();
}

// Against http_server. Prints a line for each connection that has served requests, and runs until
// its input ends. It repeats only the requests that the server refused, and those that were not
// sent because the GOAWAY had arrived.
async function generateLoad() {
  let session, isRunning = true;
  process.stdin.resume().on('end', () => isRunning = false);
  await Promise.all(Array.from({length: 32}, async () => {
    while (isRunning) {
      if (!session || session.closed) session = Object.assign(connect(), {responseCount: 0});
      const current = session, body = randomBytes(3000);
      try {
        assert.ok(body.equals(await buffer(post(current).end(body))));
      } catch (error) {
        if (!/NGHTTP2_REFUSED_STREAM/.test(error.message)) throw error;
        continue;
      }
      if (++current.responseCount === 200) console.log('loaded');
    }
  }));
  session.close();
}

await {streams: checkStreams, load: generateLoad}[mode]();
