// Preloaded into llama.cpp's tools. They print from a thread that nothing waits for at exit, so on a
// busy machine their last lines, which hold the results, can be lost.
struct common_log;
__attribute__((weak)) common_log *common_log_main();
__attribute__((weak)) void common_log_pause(common_log *);

__attribute__((destructor)) static void flush() {
    if (common_log_main) common_log_pause(common_log_main());
}
