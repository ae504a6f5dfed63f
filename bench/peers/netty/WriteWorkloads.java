import io.netty.bootstrap.*;
import io.netty.buffer.*;
import io.netty.channel.*;
import io.netty.util.concurrent.FastThreadLocalThread;
import java.util.concurrent.Semaphore;

/** The workloads of bench/writes.c. Both ends of the connection are on one loop. */
final class WriteWorkloads {
    static final int DEFAULT_MESSAGE_SIZE = 32;
    static final int MAX_WRITE_COUNT = 2_000_000;
    static final int MAX_TOTAL_BYTES = 800_000_000;
    // A flush for each write would cost a wake-up and a system call.
    static final int WRITES_PER_FLUSH = 256;
    // What ChannelOutboundBuffer adds to the size of each message.
    static final int ENTRY_OVERHEAD_BYTES = 96;
    static final ByteBufAllocator ALLOCATOR = PooledByteBufAllocator.DEFAULT;
    static final EventLoop LOOP = Transport.createLoop();
    static final Semaphore FINISHED = new Semaphore(0);

    static final class ByteCounter extends ChannelInboundHandlerAdapter {
        long remainingBytes;

        ByteCounter(long expectedBytes) {
            remainingBytes = expectedBytes;
        }

        @Override
        public void channelRead(ChannelHandlerContext context, Object message) {
            remainingBytes -= ((ByteBuf)message).readableBytes();
            ((ByteBuf)message).release();
            if (remainingBytes == 0) FINISHED.release();
        }
    }

    static Channel startReceiver(long expectedBytes) throws Exception {
        var bootstrap = new ServerBootstrap()
                            .group(LOOP)
                            .channel(Transport.getServerChannelClass())
                            .childOption(ChannelOption.ALLOCATOR, ALLOCATOR)
                            .childHandler(Transport.createInitializer(
                                pipeline -> pipeline.addLast(new ByteCounter(expectedBytes))));
        return bootstrap.bind("127.0.0.1", 0).sync().channel();
    }

    /** The water marks allow as many queued messages as gyre's defaults do. */
    static Channel connectToServer(Channel server, int messageSize) throws Exception {
        int lowMark = (int)((32L << 10) * (messageSize + ENTRY_OVERHEAD_BYTES) / messageSize);
        var bootstrap = new Bootstrap()
                            .group(LOOP)
                            .channel(Transport.getClientChannelClass())
                            .option(ChannelOption.ALLOCATOR, ALLOCATOR)
                            .option(ChannelOption.WRITE_BUFFER_WATER_MARK,
                                    new WriteBufferWaterMark(lowMark, 2 * lowMark))
                            .handler(Transport.createInitializer(pipeline -> {}));
        return bootstrap.connect(server.localAddress()).sync().channel();
    }

    static void produceWrites(Channel channel, int writeCount, byte[] message) {
        for (int i = 1; i <= writeCount; i++) {
            if (!channel.isWritable()) channel.flush();
            while (!channel.isWritable()) Thread.yield();
            channel.write(ALLOCATOR.directBuffer(message.length).writeBytes(message),
                          channel.voidPromise());
            if (i % WRITES_PER_FLUSH == 0 || i == writeCount) channel.flush();
        }
    }

    static double measureRemoteWrites(int threadCount) throws Exception {
        byte[] message = new byte[NettyPeer.getSize(DEFAULT_MESSAGE_SIZE)];
        int writesPerThread =
            Math.min(MAX_WRITE_COUNT, MAX_TOTAL_BYTES / message.length) / threadCount;
        long totalCount = (long)writesPerThread * threadCount;
        Channel server = startReceiver(totalCount * message.length);
        Channel client = connectToServer(server, message.length);

        long startTime = System.nanoTime();
        // A FastThreadLocalThread has its own cache of pooled buffers.
        for (int i = 0; i < threadCount; i++)
            new FastThreadLocalThread(() -> produceWrites(client, writesPerThread, message)).start();
        FINISHED.acquire();
        long elapsedNs = System.nanoTime() - startTime;
        client.close().sync();
        server.close().sync();
        return elapsedNs / (double)totalCount;
    }
}
