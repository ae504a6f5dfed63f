/* Replaces libFuzzer's main: runs the target once on each file that is named in `argv`. */
#include "fuzz.h"

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        static uint8_t bytes[1 << 16];
        FILE *file = fopen(argv[i], "rbe");
        fuzz_assert(file, "the input can be opened");
        size_t size = fread(bytes, 1, sizeof bytes, file);
        fclose(file);
        LLVMFuzzerTestOneInput(bytes, size);
    }
    printf("replayed %d\n", argc - 1);
    return 0;
}
