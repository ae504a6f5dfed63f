import io.netty.buffer.*;
import io.netty.channel.*;
import io.netty.channel.embedded.EmbeddedChannel;
import io.netty.handler.codec.*;
import io.netty.handler.codec.protobuf.ProtobufVarint32FrameDecoder;

/** The workloads of bench/codecs.c, on an EmbeddedChannel. Frames are contiguous, as in gyre. */
final class CodecWorkloads {
    static final int DEFAULT_FRAME_SIZE = 32;
    static final int MAX_FRAME_SIZE = 128 << 20;
    static final int STREAM_PAYLOAD_BYTES = 1 << 20;
    static final int READ_SIZE = 64 << 10;
    static final long DURATION_NS = 200_000_000;
    static final byte[] DELIMITER = "\r\n.\r\n".getBytes();

    static final class FrameCounter extends ChannelInboundHandlerAdapter {
        long frameCount;

        @Override
        public void channelRead(ChannelHandlerContext context, Object frame) {
            frameCount++;
            ((ByteBuf)frame).release();
        }
    }

    static ChannelHandler createDecoder(String framing, int frameSize) {
        return switch (framing) {
            case "line" -> new LineBasedFrameDecoder(MAX_FRAME_SIZE);
            case "delimiter" ->
                new DelimiterBasedFrameDecoder(MAX_FRAME_SIZE, Unpooled.wrappedBuffer(DELIMITER));
            case "length" -> new LengthFieldBasedFrameDecoder(MAX_FRAME_SIZE, 0, 4, 0, 4);
            case "varint" -> new ProtobufVarint32FrameDecoder();
            default -> new FixedLengthFrameDecoder(frameSize);
        };
    }

    static void encodeFrame(ByteBuf stream, String framing, int frameSize) {
        if (framing.equals("length")) stream.writeInt(frameSize);
        if (framing.equals("varint"))
            for (int value = frameSize; value > 0; value >>= 7)
                stream.writeByte(value > 127 ? value | 128 : value);
        stream.writeZero(frameSize);
        if (framing.equals("line")) stream.writeByte('\n');
        if (framing.equals("delimiter")) stream.writeBytes(DELIMITER);
    }

    static void feedStream(ChannelPipeline pipeline, ByteBuf stream) {
        int size = stream.readableBytes();
        for (int offset = 0; offset < size; offset += READ_SIZE)
            pipeline.fireChannelRead(
                stream.retainedSlice(offset, Math.min(READ_SIZE, size - offset)));
        pipeline.fireChannelReadComplete();
    }

    static double measureDecoding(String framing) {
        int frameSize = NettyPeer.getSize(DEFAULT_FRAME_SIZE);
        int frameCount = (STREAM_PAYLOAD_BYTES + frameSize - 1) / frameSize;
        ByteBuf stream = PooledByteBufAllocator.DEFAULT.directBuffer();
        for (int i = 0; i < frameCount; i++) encodeFrame(stream, framing, frameSize);
        var counter = new FrameCounter();
        var channel = new EmbeddedChannel();
        channel.config().setAllocator(PooledByteBufAllocator.DEFAULT);
        channel.pipeline().addLast(createDecoder(framing, frameSize), counter);

        long startTime = System.nanoTime(), elapsedNs, expectedCount = 0;
        do {
            feedStream(channel.pipeline(), stream);
            expectedCount += frameCount;
            elapsedNs = System.nanoTime() - startTime;
        } while (elapsedNs < DURATION_NS);
        if (counter.frameCount != expectedCount)
            throw new IllegalStateException(
                "decoded " + counter.frameCount + " frames; expected " + expectedCount);
        channel.finishAndReleaseAll();
        stream.release();
        return elapsedNs / (double)expectedCount;
    }
}
