"""Runs the operator. kopf brings the login, the watch on jobs, the probe and signal handling."""

import asyncio
import logging
import os
import sys
from typing import Any

import kopf
import prometheus_client

from keepstep.protocol.names import GROUP
from keepstep_operator.resource.job import PLURAL, VERSION, TrainingJob
from keepstep_operator.runtime.api import WATCH_CLIENT_SECONDS, WATCH_SECONDS, Api
from keepstep_operator.runtime.controller import Controller
from keepstep_operator.runtime.metrics import RestartCollector
from keepstep_operator.settings import Settings, SettingsError


def kopf_registry(controller: Controller, controlling: asyncio.Task[None]) -> kopf.OperatorRegistry:
    registry = kopf.OperatorRegistry()
    kopf.on.login(registry=registry)(kopf.login_via_client)

    # Only plain events: kopf's other handlers would add finalizers and annotations to the job.
    @kopf.on.event(GROUP, VERSION, PLURAL, registry=registry)
    async def job_changed(event: kopf.RawEvent, **_: Any) -> None:
        if event["type"] == "DELETED":
            controller.cache.drop_job(event["object"]["metadata"]["uid"])
        else:
            controller.cache.put_job(TrainingJob.model_validate(event["object"]))

    @kopf.on.cleanup(registry=registry)
    async def stop(**_: Any) -> None:
        controlling.cancel()

    return registry


def kopf_settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True  # it would need the right to watch CRDs and namespaces
    settings.watching.server_timeout = WATCH_SECONDS
    settings.watching.client_timeout = WATCH_CLIENT_SECONDS
    return settings


async def serve(settings: Settings) -> None:
    api = await Api.connect()
    controller = Controller(api, settings)
    prometheus_client.REGISTRY.register(RestartCollector(controller.cache))
    prometheus_client.start_http_server(settings.metrics_port, settings.listen_host)
    try:
        # If either ends, so does the process, and Kubernetes starts a new one.
        async with asyncio.TaskGroup() as tasks:
            controlling = tasks.create_task(controller.run())
            await kopf.operator(
                registry=kopf_registry(controller, controlling),
                settings=kopf_settings(),
                standalone=True,
                clusterwide=True,
                liveness_endpoint=f"http://{settings.listen_host}:{settings.health_port}/healthz",
            )
    finally:
        await api.close()


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    for chatty in ("kopf.objects", "aiohttp.access"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
    try:
        settings = Settings.from_environment(os.environ)
    except SettingsError as error:
        sys.exit(str(error))
    asyncio.run(serve(settings))


if __name__ == "__main__":
    main()
