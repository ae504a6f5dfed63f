/* Function names and file offsets for code addresses. */
#include "base/symbolizer.h"
#include "command.h"

#include <string.h>
#include <unistd.h>

static void a_static_function_has_a_name_and_an_offset_for_addr2line(void **) {
    gyre__symbol symbol;
    gyre__symbol_find((uintptr_t)a_static_function_has_a_name_and_an_offset_for_addr2line + 1,
                      &symbol);
    assert_string_equal(symbol.name, __func__);
    assert_memory_equal(symbol.location, "symbols_test+0x", strlen("symbols_test+0x"));
    const char *offset = strchr(symbol.location, '+') + 1;
    assert_non_null(
        strstr(run_shell_command("addr2line -fie /proc/%d/exe %s", getpid(), offset), __func__));
}

static void a_stripped_library_has_names_for_exported_functions(void **) {
    gyre__symbol symbol;
    gyre__symbol_find((uintptr_t)_assert_true, &symbol);
    assert_string_equal(symbol.name, "_assert_true");
    assert_non_null(strstr(symbol.location, "libcmocka.so"));
}

static void an_address_outside_every_module_is_printed_as_a_number(void **) {
    gyre__symbol symbol;
    gyre__symbol_find(0x123, &symbol);
    assert_string_equal(gyre__symbol_get_label(&symbol), "0x123");
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_static_function_has_a_name_and_an_offset_for_addr2line),
        cmocka_unit_test(a_stripped_library_has_names_for_exported_functions),
        cmocka_unit_test(an_address_outside_every_module_is_printed_as_a_number),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
