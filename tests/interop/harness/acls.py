"""Brokers that enforce ACLs. The super user is anonymous, and the others log in on another listener."""

from types import SimpleNamespace

from harness import errors
from harness.brokers import Kafka, Millrace, free_ports

TOPIC, GROUP, CLUSTER, TRANSACTIONAL_ID = range(2, 6)
ALL, READ, WRITE, CREATE, DELETE, ALTER, DESCRIBE, CLUSTER_ACTION, DESCRIBE_CONFIGS = range(2, 11)
LITERAL, PREFIXED = 3, 4
DENY, ALLOW = 2, 3

USERS = ["nobody", "partial", "fenced-off", "operator", "hasty", "java", "librdkafka"]
PASSWORD = "not-a-secret"
_PROTOCOLS = "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT"
_MODULE = "org.apache.kafka.common.security.plain.PlainLoginModule required"
_ACCOUNTS = " ".join(f'user_{user}="{PASSWORD}"' for user in USERS)


class _Guarded:
    def _launch(self, command, settings):
        [port] = free_ports(1)
        self.for_users = SimpleNamespace(port=port, address=f"127.0.0.1:{port}")
        guards = {
            "listeners": f"{settings['listeners']},SASL_PLAINTEXT://{self.for_users.address}",
            "listener.security.protocol.map": _PROTOCOLS,
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_plaintext.plain.sasl.jaas.config": f"{_MODULE} {_ACCOUNTS};",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
        }
        super()._launch(command, settings | guards)


class GuardedKafka(_Guarded, Kafka):
    pass


class GuardedMillrace(_Guarded, Millrace):
    pass


def log_in(peer, user):
    with peer.unnoted():
        assert peer.call("SaslHandshake", 1, mechanism="PLAIN").error_code == errors.NONE
        proof = f"\0{user}\0{PASSWORD}".encode()
        assert peer.call("SaslAuthenticate", 2, auth_bytes=proof).error_code == errors.NONE
    return peer


def login_settings(library):
    """For the user who is named after the library."""
    common = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "PLAIN"}
    if library == "java":
        return common | {"sasl.jaas.config": f'{_MODULE} username="{library}" password="{PASSWORD}";'}
    return common | {"sasl.username": library, "sasl.password": PASSWORD}


def grant(admin, user, operation, kind, name, pattern=LITERAL, permission=ALLOW):
    """Returns once the broker enforces it."""
    entry = {"principal": f"User:{user}", "host": "*", "operation": operation, "permission_type": permission}
    resource = {"resource_type": kind, "resource_name": name, "resource_pattern_type": pattern}
    with admin.unnoted():
        assert admin.call("CreateAcls", creations=[resource | entry]).results[0].error_code == errors.NONE
    wanted = {
        "resource_type_filter": kind,
        "resource_name_filter": name,
        "pattern_type_filter": pattern,
        "principal_filter": entry["principal"],
        "host_filter": None,
        "operation": operation,
        "permission_type": permission,
    }
    admin.wait_for(lambda: admin.call("DescribeAcls", **wanted).resources, "the ACL")
