/* The sections of a config that a program skips if it only uses the bdevs. */
#ifndef APP_FRONT_ENDS_H
#define APP_FRONT_ENDS_H

#define CONFIG_FRONT_ENDS "nvmf,iscsi,vhost_blk,vhost_scsi"

#endif
