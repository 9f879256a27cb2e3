/* The method that reports a controller's SMART log. */
#include "bdev_nvme.h"

#define ZERO_CELSIUS 273

static void write_counter(struct gyre_json_writer *writer, const char *key, const uint64_t value[2])
{
	if (value[1])
		gyre_json_double(writer, key, (double)value[1] * 0x1p64 + (double)value[0]);
	else
		gyre_json_uint(writer, key, value[0]);
}

static void write_health(struct gyre_json_writer *writer, const struct gyre_nvme_ctrlr_info *info,
			 const struct gyre_nvme_smart_log *log)
{
	gyre_json_begin_object(writer, NULL);
	gyre_json_string(writer, "model_number", info->model);
	gyre_json_string(writer, "serial_number", info->serial);
	gyre_json_string(writer, "firmware_revision", info->firmware);
	gyre_json_string(writer, "traddr", info->trid.traddr);
	gyre_json_uint(writer, "critical_warning", log->critical_warning);
	gyre_json_int(writer, "temperature_celsius",
		      (log->temperature[0] | log->temperature[1] << 8) - ZERO_CELSIUS);
	gyre_json_uint(writer, "available_spare_percentage", log->available_spare);
	gyre_json_uint(writer, "available_spare_threshold_percentage",
		       log->available_spare_threshold);
	gyre_json_uint(writer, "percentage_used", log->percentage_used);
	write_counter(writer, "data_units_read", log->data_units_read);
	write_counter(writer, "data_units_written", log->data_units_written);
	write_counter(writer, "host_read_commands", log->host_read_commands);
	write_counter(writer, "host_write_commands", log->host_write_commands);
	write_counter(writer, "controller_busy_time", log->controller_busy_time);
	write_counter(writer, "power_cycles", log->power_cycles);
	write_counter(writer, "power_on_hours", log->power_on_hours);
	write_counter(writer, "unsafe_shutdowns", log->unsafe_shutdowns);
	write_counter(writer, "media_errors", log->media_errors);
	write_counter(writer, "num_err_log_entries", log->error_log_entries);
	gyre_json_uint(writer, "warning_temperature_time_minutes", log->warning_temperature_time);
	gyre_json_uint(writer, "critical_composite_temperature_time_minutes",
		       log->critical_temperature_time);

	/* SPDK repeats one key for all the sensors, of which its clients see the last. */
	gyre_json_begin_array(writer, "temperature_sensors_celsius");
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(log->temperature_sensors); i++)
		if (log->temperature_sensors[i])
			gyre_json_int(writer, NULL, log->temperature_sensors[i] - ZERO_CELSIUS);
	gyre_json_end(writer);
	for (size_t i = GYRE_ARRAY_SIZE(log->temperature_sensors); i--;) {
		if (log->temperature_sensors[i]) {
			gyre_json_int(writer, "temperature_sensor_celsius",
				      log->temperature_sensors[i] - ZERO_CELSIUS);
			break;
		}
	}
	gyre_json_end(writer);
}

struct health_args {
	const char *name;
};

static int rpc_health(struct gyre_call *call, void *given, struct gyre_error *err)
{
	const struct health_args *args = given;
	struct nvme_controller *controller;
	struct gyre_nvme_smart_log log;
	int rc = nvme_controller_take_enabled(args->name, &controller, err);

	if (rc)
		return rc;
	rc = UNLOCKED(gyre_nvme_ctrlr_get_log(controller->handle, GYRE_NVME_LOG_SMART,
					      GYRE_NVME_NSID_ALL, &log, sizeof(log), err));
	if (!rc)
		write_health(gyre_call_result(call), &controller->info, &log);
	nvme_controller_wake(controller); /* that may have reaped an event */
	nvme_controller_give(controller);
	return rc;
}

static const struct gyre_param health_params[] = {
	GYRE_PARAM(struct health_args, name, "-c", "The controller's name", .required = true),
	{ 0 },
};

GYRE_METHOD(bdev_nvme_get_controller_health_info, rpc_health, health_params,
	    "Reports a controller's temperature, wear and counters", .print = GYRE_PRINT_JSON,
	    .error_code = GYRE_RPC_INTERNAL_ERROR);
