/* Waiting for the examiners. */
#ifndef BDEV_EXAMINE_H
#define BDEV_EXAMINE_H

#include <gyre/bdev_layer.h>

/* Returns once every bdev so far has been examined. Control call, with no object busy. */
void bdev_wait_for_examine(void);

#endif
