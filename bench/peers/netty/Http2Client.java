import com.sun.management.OperatingSystemMXBean;
import io.netty.bootstrap.Bootstrap;
import io.netty.buffer.ByteBuf;
import io.netty.channel.*;
import io.netty.handler.codec.http.*;
import io.netty.handler.codec.http2.*;
import io.netty.util.AsciiString;
import java.lang.management.ManagementFactory;
import java.util.concurrent.CompletableFuture;

/** The requests of bench/http2/client.c, from a frame listener on one connection. */
final class Http2Client extends Http2FrameAdapter {
    static final int STREAM_COUNT = 100;
    static final int REQUEST_COUNT = 200_000;
    static final int PORT = Integer.parseInt(System.getenv("SERVER_PORT"));
    static final AsciiString AUTHORITY = AsciiString.cached("127.0.0.1:" + PORT);
    static final AsciiString PATH = AsciiString.cached("/plaintext");
    static final AsciiString USER_AGENT =
        AsciiString.cached("Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 "
                           + "(KHTML, like Gecko) Chrome/120.0 Safari/537.36");
    static final AsciiString ACCEPT =
        AsciiString.cached("text/plain,text/html;q=0.9,application/xml;q=0.9,*/*;q=0.7");
    static final AsciiString LANGUAGE = AsciiString.cached("en-US,en;q=0.5");
    static final EventLoop LOOP = Transport.createLoop();

    final CompletableFuture<Void> finished = new CompletableFuture<>();
    Http2ConnectionEncoder encoder;
    int sentCount, doneCount;
    long bodyByteCount;

    /** Http2ConnectionHandler flushes after each read. */
    void sendRequest(ChannelHandlerContext context) {
        Http2Headers request = new DefaultHttp2Headers()
                                   .method(HttpMethod.GET.asciiName())
                                   .scheme(HttpScheme.HTTP.name())
                                   .authority(AUTHORITY)
                                   .path(PATH)
                                   .add(HttpHeaderNames.USER_AGENT, USER_AGENT)
                                   .add(HttpHeaderNames.ACCEPT, ACCEPT)
                                   .add(HttpHeaderNames.ACCEPT_LANGUAGE, LANGUAGE);
        encoder.writeHeaders(context, 2 * sentCount++ + 1, request, 0, true, context.newPromise());
    }

    void failRun(String message) {
        finished.completeExceptionally(new IllegalStateException(message));
    }

    @Override
    public void onSettingsRead(ChannelHandlerContext context, Http2Settings settings) {
        while (sentCount < STREAM_COUNT) sendRequest(context);
    }

    @Override
    public void onHeadersRead(ChannelHandlerContext context, int streamId, Http2Headers response,
                              int dependency, short weight, boolean isExclusive, int padding,
                              boolean endsStream) {
        if (!HttpResponseStatus.OK.codeAsText().contentEquals(response.status()))
            failRun("the status is " + response.status() + "; expected 200");
    }

    @Override
    public int onDataRead(ChannelHandlerContext context, int streamId, ByteBuf data, int padding,
                          boolean endsStream) {
        bodyByteCount += data.readableBytes();
        if (endsStream && sentCount < REQUEST_COUNT) sendRequest(context);
        if (endsStream && ++doneCount == REQUEST_COUNT) finished.complete(null);
        return data.readableBytes() + padding;
    }

    @Override
    public void onRstStreamRead(ChannelHandlerContext context, int streamId, long errorCode) {
        failRun("the server reset stream " + streamId + " with error " + errorCode);
    }

    static double measureRequests() throws Exception {
        var system = (OperatingSystemMXBean)ManagementFactory.getOperatingSystemMXBean();
        var client = new Http2Client();
        var handler =
            new Http2ConnectionHandlerBuilder().server(false).frameListener(client).build();
        client.encoder = handler.encoder();
        long startCpuNs = system.getProcessCpuTime();
        Channel channel = new Bootstrap()
                              .group(LOOP)
                              .channel(Transport.getClientChannelClass())
                              .handler(Transport.createInitializer(p -> p.addLast(handler)))
                              .connect("127.0.0.1", PORT)
                              .sync()
                              .channel();
        channel.closeFuture().addListener(future -> client.failRun("the connection closed"));
        client.finished.get();
        long cpuNs = system.getProcessCpuTime() - startCpuNs;
        channel.close().sync();
        long expectedByteCount = (long)REQUEST_COUNT * Servers.BODY.readableBytes();
        if (client.bodyByteCount != expectedByteCount)
            throw new IllegalStateException("the size of all bodies is " + client.bodyByteCount +
                                            "; expected " + expectedByteCount);
        return (double)cpuNs / REQUEST_COUNT;
    }
}
