/* A panic aborts, and a stripped binary has no names for a backtrace, so nothing reads the unwind tables. */
SECTIONS { /DISCARD/ : { *(.eh_frame) *(.gcc_except_table*) } } INSERT AFTER .text;
