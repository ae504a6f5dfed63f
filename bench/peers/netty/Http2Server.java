import io.netty.buffer.*;
import io.netty.channel.*;
import io.netty.handler.codec.http.*;
import io.netty.handler.codec.http2.*;
import io.netty.handler.ssl.*;
import io.netty.util.AsciiString;
import java.io.File;
import java.util.function.Consumer;
import javax.net.ssl.SSLException;

/** Responds in a frame listener, which avoids the child channel of Http2MultiplexHandler. */
final class Http2Server extends Http2FrameAdapter {
    static final ByteBuf BULK_BODY = Unpooled.unreleasableBuffer(
        Unpooled.directBuffer().writeBytes("x".repeat(1 << 20).getBytes()));
    static final AsciiString BULK_PATH = AsciiString.cached("/bulk");

    Http2ConnectionEncoder encoder;

    /** Http2ConnectionHandler flushes after each read. */
    @Override
    public void onHeadersRead(ChannelHandlerContext context, int streamId, Http2Headers request,
                              int dependency, short weight, boolean isExclusive, int padding,
                              boolean endsStream) {
        ByteBuf body = BULK_PATH.contentEquals(request.path()) ? BULK_BODY : Servers.BODY;
        Http2Headers response = new DefaultHttp2Headers(false)
                                    .status(HttpResponseStatus.OK.codeAsText())
                                    .set(HttpHeaderNames.CONTENT_TYPE, HttpHeaderValues.TEXT_PLAIN)
                                    .setInt(HttpHeaderNames.CONTENT_LENGTH, body.readableBytes());
        encoder.writeHeaders(context, streamId, response, 0, false, context.newPromise());
        encoder.writeData(context, streamId, body.duplicate(), 0, true, context.newPromise());
    }

    /** Uses BoringSSL, which is faster than the JDK's TLS. */
    static SslContext createTlsContext(File pemFile) throws SSLException {
        var alpn = new ApplicationProtocolConfig(
            ApplicationProtocolConfig.Protocol.ALPN,
            ApplicationProtocolConfig.SelectorFailureBehavior.NO_ADVERTISE,
            ApplicationProtocolConfig.SelectedListenerFailureBehavior.ACCEPT,
            ApplicationProtocolNames.HTTP_2);
        return SslContextBuilder.forServer(pemFile, pemFile)
            .sslProvider(SslProvider.OPENSSL)
            .applicationProtocolConfig(alpn)
            .build();
    }

    /** `pemFile` is null for cleartext. */
    static Consumer<ChannelPipeline> createSetUp(File pemFile) throws SSLException {
        SslContext tls = pemFile == null ? null : createTlsContext(pemFile);
        return pipeline -> {
            // The default of 64 KiB would limit the size of each write.
            pipeline.channel().config().setWriteBufferWaterMark(
                new WriteBufferWaterMark(512 << 10, 1 << 20));
            if (tls != null) pipeline.addLast(tls.newHandler(pipeline.channel().alloc()));
            var listener = new Http2Server();
            var handler = new Http2ConnectionHandlerBuilder().frameListener(listener).build();
            listener.encoder = handler.encoder();
            pipeline.addLast(handler, new Servers.ResponseHandler());
        };
    }
}
