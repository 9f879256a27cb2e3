/* The flags that give the NVMe driver its keys. */
#include "keyring/file.h"
#include "nvme_find.h"

#include <gyre/keyring.h>

/* The options point here for the program's life, since each controller reads them. */
static char psk[GYRE_KEY_SIZE], dhchap_key[GYRE_KEY_SIZE], dhchap_ctrlr_key[GYRE_KEY_SIZE];
static uint32_t sock_impl, tls_version;

enum {
	POSIX,
	URING,
	SSL
};

static int parse_key(const char *path, void *text, struct gyre_error *err)
{
	return key_file_read(path, text, err);
}

const struct app_option nvme_key_options[] = {
	APP_OPTION("--dhchap-key", "FILE", &dhchap_key, "authenticate with this DHHC-1 key",
		   .parse = parse_key),
	APP_OPTION("--dhchap-ctrlr-key", "FILE", &dhchap_ctrlr_key,
		   "and make the target prove that it has this one", .parse = parse_key),
	APP_OPTION("--psk-path", "FILE", &psk, "speak TLS, with this NVMeTLSkey-1 key",
		   .parse = parse_key),
	APP_OPTION("-S --default-sock-impl", "NAME", &sock_impl, "ssl insists on --psk-path",
		   .choices = GYRE_CHOICES("posix", "uring", "ssl")),
	APP_OPTION("--tls-version", "0|13", &tls_version, "no effect: TLS is always 1.3",
		   .choices = GYRE_CHOICES("0", "13")),
	APP_OPTION("--disable-ktls", NULL, NULL, "no effect: the kernel never does the TLS"),
	{ 0 },
};

void nvme_keys_apply(void)
{
	if (sock_impl == SSL && !psk[0])
		app_usage_error("-S ssl needs --psk-path");
	nvme_options.security.psk = psk;
	nvme_options.security.dhchap_key = dhchap_key;
	nvme_options.security.dhchap_ctrlr_key = dhchap_ctrlr_key;
}
