//! The whole suite, on each kind of deployment.

use std::sync::LazyLock;

use agui_store::Error;
use agui_store_conformance::suite;
use agui_store_redis::RedisBackend;
use test_servers::{Cluster, Redis, SentinelGroup};

mod standalone {
    use super::*;

    async fn open() -> Result<RedisBackend, Error> {
        RedisBackend::connect(test_servers::redis_url()).await
    }

    suite!(open);
}

mod valkey {
    use super::*;

    async fn open() -> Result<RedisBackend, Error> {
        static SERVER: LazyLock<Redis> = LazyLock::new(|| Redis::builder().valkey().start());
        RedisBackend::connect(&SERVER.url()).await
    }

    suite!(open);
}

mod sentinel {
    use super::*;

    async fn open() -> Result<RedisBackend, Error> {
        static GROUP: LazyLock<SentinelGroup> =
            LazyLock::new(|| Redis::builder().start_sentinel_group());
        let (hosts, name) = (GROUP.sentinel_addresses(), SentinelGroup::SERVICE);
        RedisBackend::connect(&format!("redis+sentinel://{hosts}/{name}")).await
    }

    suite!(open);
}

mod cluster {
    use super::*;

    async fn open() -> Result<RedisBackend, Error> {
        static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| Redis::builder().start_cluster(1));
        RedisBackend::connect(&format!("redis+cluster://{}", CLUSTER.addresses())).await
    }

    suite!(open);
}
