import io.netty.channel.*;
import io.netty.channel.epoll.*;
import io.netty.channel.nio.NioIoHandler;
import io.netty.channel.socket.nio.*;
import io.netty.channel.uring.*;
import java.util.function.Consumer;

/** The loops and channel classes of the transport that the command line names. */
final class Transport {
    static final short BUFFER_GROUP_ID = 1;

    static String name;

    static IoHandlerFactory createUringHandlerFactory() {
        var bufferRing = IoUringBufferRingConfig.builder()
                             .bufferGroupId(BUFFER_GROUP_ID)
                             .bufferRingSize((short)1024)
                             .batchSize(512)
                             .allocator(new IoUringFixedBufferRingAllocator(16384))
                             .build();
        return IoUringIoHandler.newFactory(
            new IoUringIoHandlerConfig().setRingSize(4096).setBufferRingConfig(bufferRing));
    }

    static EventLoop createLoop() {
        IoHandlerFactory factory = switch (name) {
            case "epoll" -> EpollIoHandler.newFactory();
            case "uring" -> createUringHandlerFactory();
            default -> NioIoHandler.newFactory();
        };
        return new MultiThreadIoEventLoopGroup(1, factory).next();
    }

    static Class<? extends ServerChannel> getServerChannelClass() {
        return switch (name) {
            case "epoll" -> EpollServerSocketChannel.class;
            case "uring" -> IoUringServerSocketChannel.class;
            default -> NioServerSocketChannel.class;
        };
    }

    static Class<? extends Channel> getClientChannelClass() {
        return switch (name) {
            case "epoll" -> EpollSocketChannel.class;
            case "uring" -> IoUringSocketChannel.class;
            default -> NioSocketChannel.class;
        };
    }

    static ChannelHandler createInitializer(Consumer<ChannelPipeline> setUp) {
        return new ChannelInitializer<Channel>() {
            @Override
            protected void initChannel(Channel channel) {
                if (name.equals("uring"))
                    channel.config().setOption(IoUringChannelOption.IO_URING_BUFFER_GROUP_ID,
                                               BUFFER_GROUP_ID);
                setUp.accept(channel.pipeline());
            }
        };
    }
}
