/* Offload, multicast and the other options of a UDP socket. The program runs in its own network
 * namespace, and skips the tests that need one if it cannot create it. */
#include "support/network_namespace.h"
#include "support/socket_pair.h"
#include "support/spy.h"
#include "support/udp_recorder.h"
#include <netinet/in.h>
#include <netinet/udp.h>
#include <stdio.h>
#include <string.h>

static bool has_namespace;
static loop_fixture *fixture;
static udp_recorder sender, receiver, other_receiver;
static int tun_fds[2];

static int set_up_sockets(void **state) {
    setup_loop_fixture(state);
    fixture = *state;
    tun_fds[0] = tun_fds[1] = -1;
    return !start_manual_loop(fixture, (gyre_loop_options){});
}

static void close_recorders() {
    close_udp_recorder(&sender);
    close_udp_recorder(&receiver);
    close_udp_recorder(&other_receiver);
}

static int tear_down_sockets(void **state) {
    close_recorders();
    for (size_t i = 0; i < COUNT_OF(tun_fds); i++)
        if (tun_fds[i] >= 0) close(tun_fds[i]);
    return teardown_loop_fixture(state);
}

static void open_connected_pair(gyre_udp_options receiver_options) {
    open_udp_recorder(&receiver, fixture, receiver_options);
    open_udp_recorder(&sender, fixture, (gyre_udp_options){.peer = receiver.text});
}

static void write_equal_datagrams(size_t first_index, size_t count, size_t size, spy *done) {
    for (size_t i = first_index; i < first_index + count; i++)
        assert_ok(write_indexed_datagram(sender.channel, nullptr, i, size,
                                         done ? spy_task : nullptr, done));
}

static void expect_datagram_count(udp_recorder *recorder, size_t count) {
    run_until(fixture, recorder->count >= count);
    run_until_idle(fixture);
    assert_int_equal(recorder->count, count);
    assert_false(recorder->has_corrupt_datagram);
}

static int get_option(int fd, int level, int name) {
    int value = -1;
    assert_ok(getsockopt(fd, level, name, &value, &(socklen_t){sizeof value}));
    return value;
}

static void set_option(int fd, int level, int name, int value) {
    assert_ok(setsockopt(fd, level, name, &value, sizeof value));
}

static void offload_preserves_the_boundaries_of_any_sequence_of_sizes(void **) {
    static const size_t choices[] = {0, 1, 99, 100, 100, 100, 101, 1200};
    uint64_t seed = 1;
    for (int variant = 0; variant < 4; variant++) {
        open_connected_pair((gyre_udp_options){.address = variant & 1 ? "[::1]:0" : "127.0.0.1:0",
                                               .disable_offload = variant & 2});
        size_t sizes[400] = {};
        spy done = {};
        for (size_t i = 0; i < COUNT_OF(sizes); i++) {
            bool repeats_size = i && next_random(&seed) % 3;
            sizes[i] = repeats_size ? sizes[i - 1] : choices[next_random(&seed) % 8];
            assert_ok(write_indexed_datagram(sender.channel,
                                             i % 80 < 60 ? &receiver.bound : nullptr, i, sizes[i],
                                             spy_task, &done));
            if (i % 50 == 49) expect_datagram_count(&receiver, i + 1);
        }
        assert_memory_equal(receiver.sizes, sizes, sizeof sizes);
        assert_int_equal(done.calls, COUNT_OF(sizes));
        close_recorders();
    }
}

/* Returns the size of the next packet, in which the kernel keeps segmented datagrams merged. */
static ssize_t receive_merged_size(const plain_socket *socket) {
    run_until(fixture, is_readable(socket->fd));
    return recv(socket->fd, nullptr, 0, MSG_TRUNC);
}

static void equal_datagrams_share_a_send_up_to_the_kernels_limits(void **) {
    plain_socket peer = open_plain_socket("127.0.0.1:0", SOCK_DGRAM);
    set_option(peer.fd, IPPROTO_UDP, UDP_GRO, 1);
    open_udp_recorder(&sender, fixture, (gyre_udp_options){.peer = peer.text});
    write_equal_datagrams(0, 300, 10, nullptr);
    write_equal_datagrams(0, 1, 3, nullptr);
    write_equal_datagrams(0, 56, 1200, nullptr);
    static const ssize_t expected_sizes[] = {640, 640, 640, 640, 443, 64800, 2400};
    for (size_t i = 0; i < COUNT_OF(expected_sizes); i++)
        assert_int_equal(receive_merged_size(&peer), expected_sizes[i]);
    run_until_idle(fixture);
    assert_int_equal(get_loop_stats(fixture->loop).bytes_sent, 3003 + 56 * 1200);

    close_recorders();
    open_udp_recorder(&sender, fixture,
                      (gyre_udp_options){.peer = peer.text, .disable_offload = true});
    write_equal_datagrams(0, 2, 10, nullptr);
    assert_int_equal(receive_merged_size(&peer), 10);
    close(peer.fd);
}

static void equal_datagrams_for_different_peers_reach_their_own_peer(void **) {
    open_udp_recorder(&sender, fixture, (gyre_udp_options){});
    open_udp_recorder(&receiver, fixture, (gyre_udp_options){});
    open_udp_recorder(&other_receiver, fixture, (gyre_udp_options){});
    for (size_t i = 0; i < 12; i++) {
        const gyre_address *peer = i / 3 % 2 ? &other_receiver.bound : &receiver.bound;
        assert_ok(
            write_indexed_datagram(sender.channel, peer, i / 6 * 3 + i % 3, 50, nullptr, nullptr));
    }
    expect_datagram_count(&receiver, 6);
    expect_datagram_count(&other_receiver, 6);
}

static void each_datagram_of_a_failed_segmented_send_has_its_own_result(void **) {
    spy failed[3] = {}, sent = {};
    open_udp_recorder(&sender, fixture, (gyre_udp_options){});
    open_udp_recorder(&receiver, fixture, (gyre_udp_options){});
    gyre_address port_zero = receiver.bound;
    gyre_address_set_port(&port_zero, 0);
    for (size_t i = 0; i < COUNT_OF(failed); i++)
        assert_ok(write_indexed_datagram(sender.channel, &port_zero, 0, 50, spy_task, &failed[i]));
    assert_ok(write_indexed_datagram(sender.channel, &receiver.bound, 0, 50, spy_task, &sent));
    expect_datagram_count(&receiver, 1);
    for (size_t i = 0; i < COUNT_OF(failed); i++) assert_called_once(failed[i], -EINVAL);
    assert_called_once(sent, 0);
}

static void datagrams_are_sent_separately_if_the_kernel_refuses_to_segment(void **) {
    spy done = {};
    open_connected_pair((gyre_udp_options){});
    set_option(gyre_channel_fd(sender.channel), SOL_SOCKET, SO_NO_CHECK, 1);
    write_equal_datagrams(0, 40, 100, &done);
    expect_datagram_count(&receiver, 40);
    assert_int_equal(done.calls, 40);
    assert_int_equal(sender.error_count + fixture->log.lines, 0);
}

static void datagrams_above_the_mtu_are_fragmented_and_smaller_ones_segmented(void **) {
    if (!has_namespace) skip();
    set_interface_mtu("lo", 1500);
    plain_socket peer = open_plain_socket("127.0.0.1:0", SOCK_DGRAM);
    set_option(peer.fd, IPPROTO_UDP, UDP_GRO, 1);
    open_udp_recorder(&sender, fixture, (gyre_udp_options){.peer = peer.text});
    write_equal_datagrams(0, 3, 2000, nullptr);
    for (int i = 0; i < 3; i++) assert_int_equal(receive_merged_size(&peer), 2000);
    write_equal_datagrams(0, 3, 1000, nullptr);
    assert_int_equal(receive_merged_size(&peer), 3000);
    assert_int_equal(sender.error_count, 0);
    set_interface_mtu("lo", 65536);
    close(peer.fd);
}

static void max_size_applies_to_each_merged_datagram(void **) {
    open_connected_pair((gyre_udp_options){.max_size = 100});
    write_equal_datagrams(0, 3, 101, nullptr);
    write_equal_datagrams(0, 11, 100, nullptr);
    expect_datagram_count(&receiver, 11);
    assert_int_equal(receiver.error_count, 3);
    assert_status(receiver.error, GYRE_ETRUNCATED);
    assert_int_equal(gyre_address_port(&receiver.error_peer), gyre_address_port(&sender.bound));
}

static void a_pause_or_a_slow_handler_stops_within_merged_datagrams(void **) {
    open_connected_pair((gyre_udp_options){});
    receiver.pause_after_count = 3;
    write_equal_datagrams(0, 20, 100, nullptr);
    expect_datagram_count(&receiver, 3);
    gyre_channel_resume(receiver.channel);
    expect_datagram_count(&receiver, 20);
    receiver.handler_duration = GYRE_MS(10);
    write_equal_datagrams(20, 20, 100, nullptr);
    run_until(fixture, receiver.count > 20);
    assert_in_range(receiver.count, 21, 22);
    expect_datagram_count(&receiver, 40);
}

static void an_adopted_socket_keeps_its_receive_offload_setting(void **) {
    open_udp_recorder(&other_receiver, fixture, (gyre_udp_options){});
    assert_int_equal(get_option(gyre_channel_fd(other_receiver.channel), IPPROTO_UDP, UDP_GRO), 1);
    for (int has_gro = 0; has_gro < 2; has_gro++) {
        int fd = open_plain_socket("127.0.0.1:0", SOCK_DGRAM).fd;
        set_option(fd, IPPROTO_UDP, UDP_GRO, has_gro);
        open_connected_pair(
            (gyre_udp_options){.fd = GYRE_FD(fd), .max_size = 100, .disable_offload = has_gro});
        assert_int_equal(get_option(fd, IPPROTO_UDP, UDP_GRO), has_gro);
        write_equal_datagrams(0, 20, 100, nullptr);
        expect_datagram_count(&receiver, 20);
        close_recorders();
    }
}

static void icmp_errors_name_their_destination_and_fail_no_other_write(void **) {
    static const char *const cases[][2] = {
        {"127.0.0.1:0", "127.0.0.1:0"}, {"[::1]:0", "[::1]:0"}, {":0", "127.0.0.1:0"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        /* A socket that is connected to itself keeps its port, and refuses other senders. */
        plain_socket refusing = open_plain_socket(cases[i][1], SOCK_DGRAM);
        socklen_t size = 0;
        const struct sockaddr *name = gyre_address_sockaddr(&refusing.address, &size);
        assert_ok(connect(refusing.fd, name, size));
        open_udp_recorder(&receiver, fixture, (gyre_udp_options){.address = cases[i][1]});
        open_udp_recorder(&sender, fixture,
                          (gyre_udp_options){.address = cases[i][0], .report_icmp_errors = true});
        spy done = {}, oversized = {};
        assert_ok(
            write_indexed_datagram(sender.channel, &refusing.address, 0, 1, nullptr, nullptr));
        assert_ok(write_indexed_datagram(sender.channel, &receiver.bound, 0, 5, spy_task, &done));
        assert_ok(write_indexed_datagram(sender.channel, &receiver.bound, 0, 65530, spy_task,
                                         &oversized));
        expect_datagram_count(&receiver, 1);
        assert_called_once(done, 0);
        assert_called_once(oversized, -EMSGSIZE);
        assert_int_equal(sender.error_count, 1);
        assert_status(sender.error, -ECONNREFUSED);
        char text[GYRE_ADDRESS_TEXT_SIZE];
        assert_string_equal(gyre_address_format(&sender.error_peer, text), refusing.text);
        assert_sleeps(fixture);
        close(refusing.fd);
        close_recorders();
    }
}

static void a_channel_can_change_and_clear_its_peer(void **) {
    open_connected_pair((gyre_udp_options){});
    open_udp_recorder(&other_receiver, fixture, (gyre_udp_options){});
    write_equal_datagrams(0, 1, 8, nullptr);
    assert_status(gyre_udp_set_peer(sender.channel, &other_receiver.bound), -EBUSY);
    expect_datagram_count(&receiver, 1);
    assert_ok(gyre_udp_set_peer(sender.channel, &other_receiver.bound));
    write_equal_datagrams(0, 2, 8, nullptr);
    expect_datagram_count(&other_receiver, 2);
    assert_ok(gyre_udp_set_peer(sender.channel, nullptr));
    assert_status(gyre_channel_write(sender.channel, "?", 1), -EDESTADDRREQ);
    assert_status(gyre_udp_set_peer(sender.channel, &(gyre_address){}), -EAFNOSUPPORT);
    /* The socket is on the wildcard address again, so a reply needs its request's destination. */
    assert_int_equal(get_option(gyre_channel_fd(sender.channel), IPPROTO_IP, IP_PKTINFO), 1);
}

static void create_interfaces() {
    if (!has_namespace) skip();
    tun_fds[0] = create_tun_interface("tun0", "10.0.0.1");
    tun_fds[1] = create_tun_interface("tun1", "10.0.1.1");
    if (tun_fds[0] < 0) skip();
}

static gyre_address make_address(const char *host, uint16_t port) {
    char text[GYRE_ADDRESS_TEXT_SIZE];
    gyre_address address;
    (void)snprintf(text, sizeof text, strchr(host, ':') ? "[%s]:%d" : "%s:%d", host, port);
    assert_ok(gyre_address_parse(&address, text, nullptr));
    return address;
}

static void send_to_group(const char *group, size_t index) {
    gyre_address address = make_address(group, gyre_address_port(&receiver.bound));
    spy done = {};
    assert_ok(write_indexed_datagram(sender.channel, &address, index, 8, spy_task, &done));
    run_until(fixture, done.calls);
    assert_called_once(done, 0);
}

/* Returns the TTL or hop limit of the next UDP packet on a TUN interface, or -1 if it has none. */
static int read_udp_ttl(int tun_fd) {
    uint8_t packet[256];
    while (read(tun_fd, packet, sizeof packet) > 0) {
        bool is_ipv4 = packet[0] >> 4 == 4;
        if (packet[is_ipv4 ? 9 : 6] == IPPROTO_UDP) return packet[is_ipv4 ? 8 : 7];
    }
    return -1;
}

/* The bound address, a group, and a unicast source that sends nothing. */
static const char *const GROUP_CASES[][3] = {{"0.0.0.0:0", "232.1.2.3", "10.9.9.9"},
                                             {":0", "232.1.2.3", "10.9.9.9"},
                                             {":0", "ff35::1234", "2001:db8::9"}};

static void open_multicast_sender(const char *address, gyre_udp_options options) {
    close_udp_recorder(&sender);
    options.address = address;
    if (!options.multicast_interface) options.multicast_interface = "tun0";
    open_udp_recorder(&sender, fixture, options);
}

static void open_sender_and_two_receivers(const char *address) {
    open_multicast_sender(address, (gyre_udp_options){});
    open_udp_recorder(&receiver, fixture,
                      (gyre_udp_options){.address = address, .reuse_address = true});
    open_udp_recorder(&other_receiver, fixture,
                      (gyre_udp_options){.address = receiver.text, .reuse_address = true});
}

static void only_members_receive_a_group_until_they_leave(void **) {
    create_interfaces();
    for (size_t i = 0; i < COUNT_OF(GROUP_CASES); i++) {
        const char *group = GROUP_CASES[i][1];
        open_sender_and_two_receivers(GROUP_CASES[i][0]);
        assert_ok(gyre_udp_join_group(receiver.channel, group, "tun0", nullptr));
        assert_ok(gyre_udp_join_group(receiver.channel, group, "10.0.0.1", nullptr));
        assert_ok(gyre_udp_join_group(other_receiver.channel, group, "tun0", nullptr));
        gyre_address address = make_address(group, gyre_address_port(&receiver.bound));
        for (size_t index = 0; index < 5; index++)
            assert_ok(write_indexed_datagram(sender.channel, &address, index, 8, nullptr, nullptr));
        expect_datagram_count(&receiver, 5);
        expect_datagram_count(&other_receiver, 5);

        assert_ok(gyre_udp_leave_group(other_receiver.channel, group, "tun0", nullptr));
        assert_status(gyre_udp_leave_group(other_receiver.channel, group, "tun0", nullptr),
                      -EADDRNOTAVAIL);
        send_to_group(group, 5);
        expect_datagram_count(&receiver, 6);
        expect_datagram_count(&other_receiver, 5);
        close_recorders();
    }
}

static void a_source_specific_member_receives_only_its_sources(void **) {
    create_interfaces();
    for (size_t i = 0; i < COUNT_OF(GROUP_CASES); i++) {
        const char *group = GROUP_CASES[i][1];
        open_sender_and_two_receivers(GROUP_CASES[i][0]);
        assert_ok(gyre_udp_join_group(receiver.channel, group, "tun0", nullptr));
        assert_ok(gyre_udp_join_group(other_receiver.channel, group, "tun0", GROUP_CASES[i][2]));
        send_to_group(group, 0);
        expect_datagram_count(&receiver, 1);
        expect_datagram_count(&other_receiver, 0);

        char source[GYRE_ADDRESS_TEXT_SIZE];
        gyre_address_host(&receiver.last_peer, source);
        source[strcspn(source, "%")] = '\0';
        for (int repeat = 0; repeat < 2; repeat++)
            assert_ok(gyre_udp_join_group(other_receiver.channel, group, "tun0", source));
        send_to_group(group, 0);
        expect_datagram_count(&other_receiver, 1);
        assert_ok(gyre_udp_leave_group(other_receiver.channel, group, "tun0", source));
        send_to_group(group, 0);
        run_until(fixture, receiver.count == 3);
        expect_datagram_count(&other_receiver, 1);

        assert_ok(gyre_udp_join_group(other_receiver.channel, group, "tun0", nullptr));
        send_to_group(group, 0);
        run_until(fixture, receiver.count == 4);
        run_until_idle(fixture);
        assert_int_equal(other_receiver.count, 2);
        close_recorders();
    }
}

static void the_interface_ttl_and_loopback_options_apply_to_sent_datagrams(void **) {
    create_interfaces();
    for (size_t i = 0; i < COUNT_OF(GROUP_CASES); i++) {
        const char *address = GROUP_CASES[i][0], *group = GROUP_CASES[i][1];
        open_udp_recorder(&receiver, fixture, (gyre_udp_options){.address = address});
        assert_ok(gyre_udp_join_group(receiver.channel, group, "tun1", nullptr));
        open_multicast_sender(address, (gyre_udp_options){.multicast_interface = "10.0.1.1",
                                                          .multicast_ttl = 7,
                                                          .disable_multicast_loopback = true});
        send_to_group(group, 0);
        assert_int_equal(read_udp_ttl(tun_fds[1]), 7);
        assert_int_equal(read_udp_ttl(tun_fds[0]), -1);
        expect_datagram_count(&receiver, 0);

        open_multicast_sender(
            address, (gyre_udp_options){.multicast_interface = "tun1", .multicast_ttl = GYRE_OFF});
        send_to_group(group, 0);
        expect_datagram_count(&receiver, 1);
        assert_int_equal(read_udp_ttl(tun_fds[1]), -1);
        close_recorders();
    }
    open_udp_recorder(&sender, fixture, (gyre_udp_options){.peer = "10.0.0.2:9", .ttl = 33});
    write_equal_datagrams(0, 1, 8, nullptr);
    run_until_idle(fixture);
    assert_int_equal(read_udp_ttl(tun_fds[0]), 33);
}

static void a_broadcast_needs_its_option(void **) {
    open_udp_recorder(&receiver, fixture, (gyre_udp_options){.address = "0.0.0.0:0"});
    gyre_address address = make_address("127.255.255.255", gyre_address_port(&receiver.bound));
    char text[GYRE_ADDRESS_TEXT_SIZE];
    gyre_udp_options options = {.loop = fixture->loop, .peer = gyre_address_format(&address, text)};
    assert_status(gyre_udp_open(&options, nullptr, nullptr), -EACCES);
    options.broadcast = true;
    open_udp_recorder(&sender, fixture, options);
    write_equal_datagrams(0, 3, 8, nullptr);
    expect_datagram_count(&receiver, 3);
}

static void ipv6_only_leaves_the_ipv4_port_free(void **) {
    open_udp_recorder(&receiver, fixture, (gyre_udp_options){.address = ":0", .ipv6_only = true});
    assert_int_equal(get_option(gyre_channel_fd(receiver.channel), IPPROTO_IPV6, IPV6_V6ONLY), 1);
    gyre_server *server = nullptr;
    gyre_server_options options = {.loop = fixture->loop, .address = ":0", .ipv6_only = true};
    assert_ok(gyre_server_new(&options, nullptr, &server));
    int fd = gyre_server_dup_fd(server);
    assert_int_equal(get_option(fd, IPPROTO_IPV6, IPV6_V6ONLY), 1);
    close(fd);
    gyre_server_free(server);
}

static void invalid_options_and_memberships_are_named_in_the_log(void **) {
    const struct {
        gyre_udp_options options;
        int error;
        const char *log_text;
    } cases[] = {
        {{.address = "127.0.0.1:0", .ttl = 256}, -EINVAL, "ttl is 256"},
        {{.address = "127.0.0.1:0", .multicast_ttl = -2}, -EINVAL, "multicast_ttl is -2"},
        {{.address = "127.0.0.1:0", .ipv6_only = true}, -EINVAL, "ipv6_only is set"},
        {{.address = "127.0.0.1:0", .multicast_interface = "absent"}, -ENODEV, "\"absent\""},
        {{.address = create_unix_address(), .broadcast = true}, -EINVAL, "broadcast is set"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        gyre_udp_options options = cases[i].options;
        options.loop = fixture->loop;
        assert_status(gyre_udp_open(&options, nullptr, nullptr), cases[i].error);
        assert_true(log_contains(&fixture->log, cases[i].log_text));
    }
    open_udp_recorder(&receiver, fixture, (gyre_udp_options){});
    static const char *const memberships[][2] = {{nullptr, nullptr},
                                                 {"127.0.0.1", nullptr},
                                                 {"232.1.2.3:80", nullptr},
                                                 {"ff35::1", nullptr},
                                                 {"232.1.2.3", "::1"}};
    for (size_t i = 0; i < COUNT_OF(memberships); i++)
        assert_status(
            gyre_udp_join_group(receiver.channel, memberships[i][0], "lo", memberships[i][1]),
            -EINVAL);
    assert_status(gyre_udp_join_group(receiver.channel, "232.1.2.3", "192.0.2.1", nullptr),
                  -ENODEV);
    open_udp_recorder(&sender, fixture, (gyre_udp_options){.address = create_unix_address()});
    assert_status(gyre_udp_join_group(sender.channel, "232.1.2.3", "lo", nullptr), -EPROTOTYPE);
    gyre_channel_abort(receiver.channel, 0);
    assert_status(gyre_udp_join_group(receiver.channel, "232.1.2.3", "lo", nullptr), GYRE_ECLOSED);
}

#define socket_test(function)                                                                      \
    cmocka_unit_test_setup_teardown(function, set_up_sockets, tear_down_sockets)

int main() {
    has_namespace = enter_network_namespace();
    const struct CMUnitTest tests[] = {
        socket_test(offload_preserves_the_boundaries_of_any_sequence_of_sizes),
        socket_test(equal_datagrams_share_a_send_up_to_the_kernels_limits),
        socket_test(equal_datagrams_for_different_peers_reach_their_own_peer),
        socket_test(each_datagram_of_a_failed_segmented_send_has_its_own_result),
        socket_test(datagrams_are_sent_separately_if_the_kernel_refuses_to_segment),
        socket_test(datagrams_above_the_mtu_are_fragmented_and_smaller_ones_segmented),
        socket_test(max_size_applies_to_each_merged_datagram),
        socket_test(a_pause_or_a_slow_handler_stops_within_merged_datagrams),
        socket_test(an_adopted_socket_keeps_its_receive_offload_setting),
        socket_test(icmp_errors_name_their_destination_and_fail_no_other_write),
        socket_test(a_channel_can_change_and_clear_its_peer),
        socket_test(only_members_receive_a_group_until_they_leave),
        socket_test(a_source_specific_member_receives_only_its_sources),
        socket_test(the_interface_ttl_and_loopback_options_apply_to_sent_datagrams),
        socket_test(a_broadcast_needs_its_option),
        socket_test(ipv6_only_leaves_the_ipv4_port_free),
        socket_test(invalid_options_and_memberships_are_named_in_the_log),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
