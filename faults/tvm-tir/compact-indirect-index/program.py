# schedule: {"do": "compute_at", "block": "Q", "nth": 1, "loop": 2, "number": 8}
# pass: ["s_tir.CanonicalizeLoop", {}]
# pass: ["s_tir.LowerInitBlock", {}]
# pass: ["s_tir.ConvertBlocksToOpaque", {}]
# pass: ["s_tir.CompactBufferAllocation", {}]
# pass: ["s_tir.LowerOpaqueBlock", {}]
# pass: ["tirx.FlattenBuffer", {}]
# pass: ["tirx.VectorizeLoop", {}]
# pass: ["tirx.MakePackedAPI", {}]
# pass: ["tirx.LowerTVMBuiltin", {}]
# pass: ["tirx.LowerIntrin", {}]

@T.prim_func(s_tir=True)
def main(Y: T.Buffer((1, 1, 1), 'int32')):
    T.func_attr({'tirx.noalias': True})
    P = T.sblock_alloc_buffer((1, 1, 1), 'int32')
    Q = T.sblock_alloc_buffer((1,), 'int32')
    for i in range(1):
        for j in range(1):
            for k in range(1):
                with T.sblock('P'):
                    vi = T.axis.spatial(1, i)
                    vj = T.axis.spatial(1, j)
                    vk = T.axis.spatial(1, k)
                    P[vi, vj, vk] = T.int32(0)
    for i in range(1):
        with T.sblock('Q'):
            vi = T.axis.spatial(1, i)
            Q[vi] = T.int32(0)
    for i in range(1):
        for j in range(1):
            for k in range(1):
                with T.sblock('Y'):
                    vi = T.axis.spatial(1, i)
                    vj = T.axis.spatial(1, j)
                    vk = T.axis.spatial(1, k)
                    Y[vi, vj, vk] = Q[P[0, 0, 0]]
