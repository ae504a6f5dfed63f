#pragma once

/* If the report is enabled, gives the calling thread a stack for the SIGSEGV handler, unless it has
 * one. Returns 0 or -ENOMEM. */
[[nodiscard]] int gyre__prepare_thread_for_overflow_report();
