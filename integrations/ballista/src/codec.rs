//! Serialises `KeyweldJoinExec`: a prefix, a byte for each guarantee, and DataFusion's encoding of the join.

use std::sync::Arc;

use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::common::{Result, internal_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_proto_converter, physical_plan_to_bytes_with_proto_converter,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use keyweld_datafusion::{JoinGuarantees, KeyweldJoinExec};

/// No Protobuf message starts with a zero byte, so none of Ballista's does.
const PREFIX: &[u8] = b"\0keyweld";

/// Ballista's physical plan codec, extended with [`KeyweldJoinExec`].
#[derive(Debug, Default)]
pub struct KeyweldCodec(BallistaPhysicalExtensionCodec);

impl PhysicalExtensionCodec for KeyweldCodec {
    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let Some(join) = node.downcast_ref::<KeyweldJoinExec>() else {
            return self.0.try_encode(node, bytes, converter);
        };
        // The caller encodes the inputs.
        let stubs = node.children().into_iter().map(|input| Arc::new(EmptyExec::new(input.schema())) as _);
        let bare = join.stock().builder().with_new_children(stubs.collect())?.build_exec()?;
        let JoinGuarantees { probe_order, single_partition } = join.guarantees();
        bytes.extend(PREFIX);
        bytes.extend([probe_order, single_partition].map(u8::from));
        bytes.extend(physical_plan_to_bytes_with_proto_converter(bare, self, converter)?);
        Ok(())
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Some([probe_order, single_partition, bytes @ ..]) = bytes.strip_prefix(PREFIX) else {
            return self.0.try_decode(bytes, inputs, context, converter);
        };
        let bare = physical_plan_from_bytes_with_proto_converter(bytes, context, self, converter)?;
        let Some(bare) = bare.downcast_ref::<HashJoinExec>() else {
            return internal_err!("an encoded KeyweldJoinExec holds a {}", bare.name());
        };
        let join = bare.builder().recompute_properties().with_new_children(inputs.to_vec())?.build()?;
        let guarantees =
            JoinGuarantees { probe_order: *probe_order != 0, single_partition: *single_partition != 0 };
        Ok(Arc::new(KeyweldJoinExec::with_guarantees(&join, guarantees)?))
    }
}
