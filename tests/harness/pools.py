from vft.spec.resolved import overlay
from vft_operator.config import Config


def config_with(**pool):
    usual = {"gpusPerNode": 8, "perGpu": {"cpu": 8, "memory": "64Gi", "scratch": "8Gi"}}
    scan = {"cpu": "500m", "memory": "3Gi", "podTemplate": {"spec": {"nodeSelector": {"kind": "cpu"}}}}
    pools = {"h100": overlay(usual, pool)}
    return Config.model_validate(
        {"trainerImage": "trainer:2", "defaultPool": "h100", "pools": pools, "scan": scan}
    )
