//! Launches whose settings change after they are appended: mutable lists, and indirect launches.

use std::ptr::null_mut;

use ze_sys::*;

use crate::support::*;

#[test]
fn mutable_list_is_changed_only_as_allowed_and_while_it_is_not_running() {
    let rig = Rig::new();
    let (memory, (queue, _)) = (rig.upload(&[0u32]), rig.queue());
    let kernel = rig.store(memory, 0, 5);
    let mutable = ze_mutable_command_list_exp_desc_t::default();
    let desc = ze_command_list_desc_t {
        pNext: (&raw const mutable).cast(),
        ..Default::default()
    };
    let mut list = get!(zeCommandListCreate(rig.context, rig.device, &desc));
    let id_desc = ze_mutable_command_id_exp_desc_t {
        flags: ZE_MUTABLE_COMMAND_EXP_FLAG_KERNEL_ARGUMENTS,
        ..Default::default()
    };
    misuse!(
        zeCommandListGetNextCommandIdExp(rig.regular(0), &id_desc, &mut 0),
        "not an open, mutable list"
    );
    let host_event = rig.block_on_host_event(list);
    let id = get!(zeCommandListGetNextCommandIdExp(list, &id_desc));
    launch(list, kernel);
    ok!(zeCommandListClose(list));

    let value = 7u32;
    let argument = ze_mutable_kernel_argument_exp_desc_t {
        commandId: id,
        argIndex: 2,
        argSize: 4,
        pArgValue: (&raw const value).cast(),
        ..Default::default()
    };
    let change = |first| ze_mutable_commands_exp_desc_t {
        pNext: first,
        ..Default::default()
    };
    let new_value = change((&raw const argument).cast());
    ok!(zeCommandQueueExecuteCommandLists(
        queue,
        1,
        &mut list,
        null_mut()
    ));
    misuse!(
        zeCommandListUpdateMutableCommandsExp(list, &new_value),
        "is in use by work"
    );
    ok!(zeEventHostSignal(host_event));
    ok!(zeCommandQueueSynchronize(queue, u64::MAX));
    assert_eq!(rig.download::<u32>(memory, 1), [5]);

    for (command, problem) in [(id, "allows the changes 0x1"), (id + 1, "no launch has")] {
        let offset = ze_mutable_global_offset_exp_desc_t {
            commandId: command,
            ..Default::default()
        };
        misuse!(
            zeCommandListUpdateMutableCommandsExp(list, &change((&raw const offset).cast())),
            problem
        );
    }
    ok!(zeCommandListUpdateMutableCommandsExp(list, &new_value));
    misuse!(
        zeCommandQueueExecuteCommandLists(queue, 1, &mut list, null_mut()),
        "not closed"
    );
    ok!(zeCommandListClose(list));
    ok!(zeCommandQueueExecuteCommandLists(
        queue,
        1,
        &mut list,
        null_mut()
    ));
    ok!(zeCommandQueueSynchronize(queue, u64::MAX));
    assert_eq!(rig.download::<u32>(memory, 1), [7]);
    ok!(zeCommandListDestroy(list));
}

#[test]
fn indirect_counts_are_in_an_allocation_and_do_not_overflow() {
    let rig = Rig::new();
    let kernel = rig.store(rig.device_memory(4), 0, 5);
    misuse!(
        zeCommandListAppendLaunchKernelIndirect(
            rig.list,
            kernel,
            &groups(1),
            NO_EVENT,
            0,
            null_mut()
        ),
        "in no allocation"
    );
    let counts = rig.upload(&[u32::MAX, 1, 1]).cast();
    ok!(zeKernelSetGroupSize(kernel, 2, 1, 1));
    ok!(zeCommandListAppendLaunchKernelIndirect(
        rig.list,
        kernel,
        counts,
        NO_EVENT,
        0,
        null_mut()
    ));
    assert_eq!(
        ze!(zeCommandListHostSynchronize(rig.list, u64::MAX)),
        ZE_RESULT_ERROR_DEVICE_LOST
    );
    assert!(last_error().contains("overflow its 32-bit global size"));
}
