/* fio's own headers, and what the engines take from the fio that loads them. */
#ifndef FIO_API_H
#define FIO_API_H

#include <config-host.h>
/* fio's Makefile supplies this one. */
#define BITS_PER_LONG (__SIZEOF_LONG__ * 8)
#include <fio.h>
#include <optgroup.h>

/* LD_PRELOAD also reaches programs around fio, such as exec_prerun's shell, which lack these. */
#pragma weak add_file
#pragma weak fio_file_free
#pragma weak log_err
#pragma weak read_only
#pragma weak register_ioengine
#pragma weak segments
#pragma weak thread_number

#endif
