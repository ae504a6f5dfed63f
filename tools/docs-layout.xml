<doxygenlayout version="1.0">
  <!-- Moves a header's @file comment above the member lists. -->
  <group>
    <detaileddescription title="Overview"/>
    <memberdecl>
      <nestedgroups visible="yes" title="Headers"/>
      <classes visible="yes"/>
      <typedefs/>
      <enums/>
      <defines/>
      <variables title="Constants"/>
      <functions/>
      <membergroups visible="yes"/>
    </memberdecl>
    <memberdef>
      <inlineclasses/>
      <typedefs/>
      <enums/>
      <defines/>
      <variables title="Constant Documentation"/>
      <functions/>
    </memberdef>
  </group>
</doxygenlayout>
