"""A MinIO server."""

import contextlib
import json
import os
import uuid
from dataclasses import dataclass

import boto3
import urllib3

from tests.harness.environment import CREDENTIALS
from tests.harness.processes import eventually, running
from tests.harness.tools import programs
from vft.launch.machine import free_port


@dataclass
class S3:
    endpoint: str

    def client(self, service="s3"):
        keys = {name.lower(): value for name, value in CREDENTIALS.items()}
        return boto3.client(service, endpoint_url=self.endpoint, region_name="us-east-1", **keys)

    def new_bucket(self):
        name = f"b{uuid.uuid4().hex[:12]}"
        self.client().create_bucket(Bucket=name)
        return f"s3://{name}"

    def put_folder(self, folder, url):
        client, (bucket, _, prefix) = self.client(), url.removeprefix("s3://").partition("/")
        for file in folder.rglob("*"):
            if file.is_file():
                client.upload_file(str(file), bucket, f"{prefix}/{file.relative_to(folder)}")
        return url

    def read_only_credentials(self):
        allow = {"Effect": "Allow", "Action": ["s3:GetObject", "s3:ListBucket"], "Resource": "arn:aws:s3:::*"}
        policy = json.dumps({"Version": "2012-10-17", "Statement": [allow]})
        role = {"RoleArn": "arn:minio:iam:::role/reader", "RoleSessionName": "reader", "Policy": policy}
        given = self.client("sts").assume_role(**role)["Credentials"]
        return {
            "AWS_ACCESS_KEY_ID": given["AccessKeyId"],
            "AWS_SECRET_ACCESS_KEY": given["SecretAccessKey"],
            "AWS_SESSION_TOKEN": given["SessionToken"],
        }


@contextlib.contextmanager
def minio(folder, host="127.0.0.1"):
    address = f"{host}:{free_port()}"
    env = os.environ | {
        "MINIO_ROOT_USER": CREDENTIALS["AWS_ACCESS_KEY_ID"],
        "MINIO_ROOT_PASSWORD": CREDENTIALS["AWS_SECRET_ACCESS_KEY"],
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "HOME": str(folder),
    }

    def ready():
        with contextlib.suppress(urllib3.exceptions.HTTPError):
            return (
                urllib3.request("GET", f"http://{address}/minio/health/cluster", retries=False).status == 200
            )

    log = folder / "minio.log"
    with running([programs() / "minio", "server", folder / "data", "--address", address], log, env=env):
        eventually(ready, explain=log.read_text)
        yield S3(f"http://{address}")
