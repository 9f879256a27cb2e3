/*
 * RPC methods. One table per method gives its decoding, checks, saved form, rpc.py command and
 * reference page.
 *
 *	struct create_args {
 *		const char *name;
 *		uint64_t num_blocks;
 *		uint32_t block_size;
 *	};
 *
 *	static const struct gyre_param create_params[] = {
 *		GYRE_PARAM(struct create_args, name, "-b", "The disk's name", .required = true),
 *		GYRE_PARAM(struct create_args, num_blocks, "size MiB/block_size", "Its size"),
 *		GYRE_PARAM(struct create_args, block_size, "", "Bytes per block", .def = 512),
 *		GYRE_TUNING(cache_size, "-c", 128),
 *		GYRE_UNSUPPORTED(md_interleave, "-i", false),
 *		{},
 *	};
 *
 *	static int rpc_create(struct gyre_call *call, void *args, struct gyre_error *err);
 *
 *	GYRE_METHOD(disk_create, rpc_create, create_params, "Creates a disk",
 *		    .print = GYRE_PRINT_TEXT);
 */
#ifndef GYRE_RPC_H
#define GYRE_RPC_H

#include <gyre/json.h>

GYRE_BEGIN_DECLS

/* Parameters that hold lists. A list of objects is an array of the structs that .fields fill. */
struct gyre_strings {
	size_t count;
	const char **items;
};

struct gyre_structs {
	size_t count;
	void *items;
};

/* A JSON object of strings under names of the caller's choice; KEY=VALUE, repeated, in rpc.py. */
struct gyre_map {
	struct gyre_strings keys, values;
};

/* GYRE_PARAM takes this from the field's C type. */
enum gyre_param_type {
	GYRE_PARAM_END,
	GYRE_PARAM_BOOL,
	GYRE_PARAM_UINT,    /* of any width; with .choices, an enum */
	GYRE_PARAM_INT,	    /* likewise */
	GYRE_PARAM_STRING,  /* const char *; NULL if absent, without a default */
	GYRE_PARAM_UUID,    /* struct gyre_uuid; zero if absent */
	GYRE_PARAM_STRINGS, /* struct gyre_strings */
	GYRE_PARAM_STRUCTS, /* struct gyre_structs, with .fields */
	GYRE_PARAM_OBJECT,  /* any other struct, with .fields */
	GYRE_PARAM_INCLUDE,
	GYRE_PARAM_TUNING,
	GYRE_PARAM_UNSUPPORTED,
	GYRE_PARAM_MAP, /* struct gyre_map */
};

/*
 * .cli is a parameter's spelling in rpc.py, as words:
 *	""		just --the-name
 *	-b		a short flag, beside --the-name
 *	--bdev		a long flag, in place of --the-name; there may be several
 *	!-o !--no-srq	a flag that sends false
 *	size		a positional argument of that name, in table order; optional unless required
 *	MiB/block_size	the value is typed in MiB, and sent in units of that other parameter
 *	?		send this bool only if its flag is given, and accept --no-the-name too
 *	=		send the default when the flag is absent
 *	:		each object of a list is typed as its fields' values, with colons between
 *	-		rpc.py does not offer it
 * A bool with flags of just one sense is always sent. Lists split on spaces or commas. The fields
 * of a nested object are flags of the command itself, unless the object has a flag: that one takes
 * the names of the fields to set to true, or "all".
 */
struct gyre_param {
	enum gyre_param_type type;
	uint32_t offset, width, struct_size;
	const char *field, *cli, *help;

	const char *name;     /* in JSON, if that is not the field's name */
	const char *old_name; /* an older spelling that is still accepted */
	bool required;	      /* a required string is also never empty */
	bool secret;	      /* never shown in an error or a saved config */
	bool own;	      /* a bool that SPDK lacks: saved only if it is not at its default */
	int64_t def;	      /* the default of a bool, integer or enum */
	const char *def_text; /* the default of a string */
	/* Bounds on an integer, a string's bytes or a list's items. A max of 0 sets none. */
	int64_t min, max;
	/*
	 * GYRE_CHOICES, in any case: an integer gets the index, a string the spelling given here.
	 * Beside a tuning default: other values that draw no notice.
	 */
	const char *const *choices;
	const struct gyre_param *fields;
	uint64_t reserved[4]; /* tables are arrays, so this struct never gets larger */
};

/* clang-format off */
#define GYRE_PARAM_TYPES(X)                                                                 \
	X(bool, BOOL) X(const char *, STRING) X(char *, STRING)                             \
	X(unsigned char, UINT) X(unsigned short, UINT) X(unsigned int, UINT)                \
	X(unsigned long, UINT) X(unsigned long long, UINT)                                  \
	X(signed char, INT) X(short, INT) X(int, INT) X(long, INT) X(long long, INT)        \
	X(struct gyre_uuid, UUID) X(struct gyre_strings, STRINGS)                           \
	X(struct gyre_structs, STRUCTS) X(struct gyre_map, MAP)

#ifdef __cplusplus
extern "C++" {
template <typename T> constexpr gyre_param_type gyre_param_type_of(const T *)
{
	return __is_enum(T) ? GYRE_PARAM_UINT : GYRE_PARAM_OBJECT;
}
#define GYRE_PARAM_CASE(type, kind)                                                         \
	constexpr gyre_param_type gyre_param_type_of(type const *) { return GYRE_PARAM_##kind; }
GYRE_PARAM_TYPES(GYRE_PARAM_CASE)
}
#define GYRE_PARAM_TYPE(value) gyre_param_type_of((const __typeof__(value) *)0)
#define GYRE_CHOICES(...) \
	([] { static const char *const names[] = { __VA_ARGS__, NULL }; return names; }())
#else
#define GYRE_PARAM_CASE(type, kind) type: GYRE_PARAM_##kind,
#define GYRE_PARAM_TYPE(value) \
	_Generic((value), GYRE_PARAM_TYPES(GYRE_PARAM_CASE) default: GYRE_PARAM_OBJECT)
#define GYRE_CHOICES(...) ((const char *const[]){ __VA_ARGS__, NULL })
#endif

#define GYRE_PARAM_PLACE(args, member)                                                      \
	.offset = offsetof(args, member), .width = sizeof(((args *)0)->member),             \
	.struct_size = sizeof(args)

/* A parameter that works. Later members of struct gyre_param may follow, in order for C++. */
#define GYRE_PARAM(args, member, cli_words, help_text, ...)                                 \
	GYRE_FILL(gyre_param, .type = GYRE_PARAM_TYPE(((args *)0)->member),                 \
		  GYRE_PARAM_PLACE(args, member), .field = #member, .cli = cli_words,       \
		  .help = help_text, __VA_ARGS__)

/* Splices in another table, which fills an embedded struct. */
#define GYRE_INCLUDE(args, member, table)                                                   \
	GYRE_FILL(gyre_param, .type = GYRE_PARAM_INCLUDE, GYRE_PARAM_PLACE(args, member),   \
		  .fields = table)

/*
 * These have no field. The last argument is the default as literal JSON, which also gives the
 * type: 0, false, "", ["a", "b"]. Off its default the first draws a notice, and the second is
 * refused.
 */
#define GYRE_TUNING(json_name, cli_words, ...)                                              \
	GYRE_FILL(gyre_param, .type = GYRE_PARAM_TUNING, .field = #json_name,               \
		  .cli = cli_words, .def_text = #__VA_ARGS__)
#define GYRE_UNSUPPORTED(json_name, cli_words, ...)                                         \
	GYRE_FILL(gyre_param, .type = GYRE_PARAM_UNSUPPORTED, .field = #json_name,          \
		  .cli = cli_words, .def_text = #__VA_ARGS__)
/* clang-format on */

/* JSON-RPC's own error codes. */
#define GYRE_RPC_INVALID_PARAMS (-32602)
#define GYRE_RPC_INTERNAL_ERROR (-32603)

/* How rpc.py shows a result. */
enum gyre_print {
	GYRE_PRINT_NOTHING,
	GYRE_PRINT_JSON,
	GYRE_PRINT_TEXT, /* a string without quotes, or a list of them with spaces between */
};

/* When a config file makes the call. One that gives -ENODEV or -ENOENT is tried again later. */
enum gyre_stage {
	GYRE_STAGE_OBJECTS,
	GYRE_STAGE_OPTIONS,   /* before the objects; implied by .options_section */
	GYRE_STAGE_LISTENERS, /* after them, so that no host sees half a target */
};

struct gyre_call;

struct gyre_method {
	size_t size; /* sizeof(struct gyre_method) */
	const char *name, *help;
	/*
	 * Runs on an ordinary thread with the control lock, and may block. args lasts until it
	 * returns. The reply's code is the -errno that it returns (-32602 for -EINVAL), and the
	 * message is err's, with the errno's usual phrase added. NULL does nothing, and succeeds.
	 */
	int (*handler)(struct gyre_call *call, void *args, struct gyre_error *err);
	const struct gyre_param *params; /* or NULL */

	const char *old_name;
	enum gyre_print print;
	enum gyre_stage stage;
	int error_code; /* if not 0, the reply's code for every failure of the handler */
	/*
	 * Marks a method that only sets options. Its calls add up, so args holds all that was set
	 * so far, and they are saved in this config section: one call per value of options_key.
	 */
	const char *options_section, *options_key;
	/* In a build that left the method's part out: the package that it needs. */
	const char *missing_package;
	/* It changes nothing that is saved, so no save follows it. Implied by "_get_" in name. */
	bool read_only;
};

/* Defines and registers a method. Any of struct gyre_method's later members may follow. */
#define GYRE_METHOD(method, function, table, help_text, ...)                          \
	__attribute__((constructor)) static void method##_method_register(void)       \
	{                                                                             \
		static const struct gyre_method gyre_method_ =                        \
			GYRE_INIT(gyre_method, .name = #method, .help = help_text,    \
				  .handler = function, .params = table, __VA_ARGS__); \
                                                                                      \
		gyre_method_register(&gyre_method_);                                  \
	}                                                                             \
	struct gyre_method /* for the semicolon */

/* Logs and ignores a name that is taken. Control call. */
void gyre_method_register(const struct gyre_method *method);

/*
 * These five are for the handler's thread, until it returns.
 *
 * Where the one result goes, with a NULL key. If nothing is written, the result is true.
 */
struct gyre_json_writer *gyre_call_result(struct gyre_call *call);
/* Whether this member of args was given: (call, &args->nsid). Ask an object by its members. */
bool gyre_call_has(const struct gyre_call *call, const void *member);
/* True once the server is stopping, which wakes gyre_control_wait. A long wait should then end. */
bool gyre_call_is_abandoned(const struct gyre_call *call);
/* Replaces the reply's code, should the handler fail. */
void gyre_call_set_code(struct gyre_call *call, int code);
/* Likewise the message, for clients that compare all of it. err's then goes in error.data. */
void gyre_call_set_message(struct gyre_call *call, const char *format, ...) GYRE_PRINTF(2, 3);

/* A deep copy of a struct that the table describes, or NULL if there is no memory. Any thread. */
void *gyre_args_copy(const struct gyre_param *params, const void *args);
/* Frees such a copy. Accepts NULL. Any thread. */
void gyre_args_free(void *args);

/*
 * Writes the struct's fields into an open object. It leaves out NULL strings, zero UUIDs, empty
 * lists, an optional integer that is at a default outside its own range, and, but in the state
 * file, secrets. Any thread.
 */
void gyre_args_write(struct gyre_json_writer *writer, const struct gyre_param *params,
		     const void *args);

/* For an object's save: writes {"method": method, "params": args}. Needs the control lock. */
void gyre_rpc_save_call(struct gyre_json_writer *writer, const char *method, const void *args);

/*
 * For an object's save: true if it is writing the state file, which only its owner can read and
 * only a restart loads. Secrets are then written too, and the UUID of a fleeting bdev is not. Any
 * thread.
 */
bool gyre_rpc_saves_state(const struct gyre_json_writer *writer);

/*
 * Returns once the state file has what save writes now: for an object that has changed by itself.
 * 0 if no state is kept, and -ESHUTDOWN after its last save. Control call; objects may be busy.
 */
int gyre_rpc_sync_state(struct gyre_error *err);

/* Calls a method on this thread. params is JSON text or NULL. result may be NULL. Control call. */
int gyre_rpc_call(const char *method, const char *params, struct gyre_json **result,
		  struct gyre_error *err);

#define GYRE_RPC_DEFAULT_SOCKET "/var/tmp/spdk.sock"

struct gyre_rpc_server;

struct gyre_rpc_server_options {
	size_t size;	     /* sizeof(struct gyre_rpc_server_options) */
	const char *address; /* a path or HOST:PORT; NULL for the default */
	const char *allowed; /* the methods that clients may call, with commas; NULL for all */
	const char *skip;    /* as in gyre_config_options, for a config that a client sends */
};

/*
 * Takes the address, or fails with -EADDRINUSE. Clients can connect, but wait until the start.
 * These three are control calls.
 */
int gyre_rpc_server_create(const struct gyre_rpc_server_options *options,
			   struct gyre_rpc_server **server, struct gyre_error *err);
int gyre_rpc_server_start(struct gyre_rpc_server *server, struct gyre_error *err);
/* Lets the calls in progress finish, and removes the socket. Accepts NULL. Not from a handler. */
void gyre_rpc_server_destroy(struct gyre_rpc_server *server);

struct gyre_config_options {
	size_t size;	  /* sizeof(struct gyre_config_options) */
	const char *skip; /* the sections that are not for this program, with commas; or NULL */
};

/* Checks a whole file, JSON or INI, and then makes its calls. options may be NULL. Control call. */
int gyre_config_load(const char *path, const struct gyre_config_options *options,
		     struct gyre_error *err);

GYRE_END_DECLS

#endif
